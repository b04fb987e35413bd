model: large
patient: &patient
  connect_timeout: 15
  timeout: 1200

mcp_servers:
  notes:
    <<: *patient
    command: notes-mcp
    args: --dir "${userHome}/my notes"
    lifecycle:
      idle_timeout_seconds: 600
    tools:
      include: search
      exclude: [search]
  tickets:
    url: https://tickets.example.com/mcp
    transport: sse
    tools:
      exclude: ["purge_*"]
      prompts: false

# The rest is the agent's.
memory:
  enabled: yes
