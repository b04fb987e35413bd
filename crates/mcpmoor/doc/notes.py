"""The small MCP server that the examples in the crate's documentation talk to. It keeps notes in memory."""

import json
import sys
from typing import Any

Json = dict[str, Any]

NO_ARGUMENTS = {"type": "object", "properties": {}}
TOOLS = [
    {
        "name": "add_note",
        "description": "Writes down a new note.",
        "inputSchema": {
            "type": "object",
            "properties": {"text": {"type": "string"}},
            "required": ["text"],
        },
    },
    {
        "name": "list_notes",
        "description": "Shows every note.",
        "inputSchema": NO_ARGUMENTS,
        "annotations": {"readOnlyHint": True},
    },
    {
        "name": "clear_notes",
        "description": "Deletes all notes, if the user agrees.",
        "inputSchema": NO_ARGUMENTS,
    },
]

notes: list[str] = []


def send(message: Json) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(words: str) -> Json:
    return {"type": "text", "text": words}


def user_agrees(question: str) -> bool:
    params = {"message": question, "requestedSchema": NO_ARGUMENTS}
    send({"id": "question", "method": "elicitation/create", "params": params})
    answer = next(
        message for message in map(json.loads, sys.stdin) if message.get("id") == "question"
    )
    return bool(answer.get("result", {}).get("action") == "accept")


def answer(method: str, params: Json) -> Json | None:
    match method, params:
        case "initialize", _:
            return {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}, "resources": {}, "prompts": {}},
                "serverInfo": {"name": "notes", "version": "1.0"},
            }
        case "ping", _:
            return {}
        case "tools/list", _:
            return {"tools": TOOLS}
        case "tools/call", {"name": "add_note", "arguments": {"text": str(note)}}:
            notes.append(note)
            return {
                "content": [text(f"saved as note {len(notes)}")],
                "structuredContent": {"id": len(notes)},
            }
        case "tools/call", {"name": "add_note"}:
            return {"content": [text("a note needs a text")], "isError": True}
        case "tools/call", {"name": "list_notes"}:
            return {"content": [text("\n".join(notes))]}
        case "tools/call", {"name": "clear_notes"}:
            if not user_agrees("Delete all notes?"):
                return {"content": [text("kept")]}
            notes.clear()
            return {"content": [text("deleted")]}
        case "resources/list", _:
            return {"resources": [{"uri": "notes://all", "name": "all"}]}
        case "resources/read", {"uri": "notes://all"}:
            return {"contents": [{"uri": "notes://all", "text": "\n".join(notes)}]}
        case "prompts/list", _:
            return {
                "prompts": [
                    {"name": "summarise", "arguments": [{"name": "length", "required": True}]}
                ]
            }
        case "prompts/get", {"name": "summarise", "arguments": {"length": length}}:
            return {
                "messages": [{"role": "user", "content": text(f"Summarise my notes in {length}.")}]
            }
    return None


for request in map(json.loads, sys.stdin):
    if "id" not in request:
        continue
    result = answer(request["method"], request.get("params", {}))
    if result is None:
        send({"id": request["id"], "error": {"code": -32601, "message": "no such method"}})
    else:
        send({"id": request["id"], "result": result})
