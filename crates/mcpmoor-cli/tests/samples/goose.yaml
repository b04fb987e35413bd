GOOSE_MODEL: large
extensions:
  developer:
    bundled: true
    enabled: true
    name: developer
    type: builtin
  notes:
    args:
    - --read-only
    available_tools: []
    cmd: notes-mcp
    description: null
    enabled: true
    env_keys: [NOTES_KEY]
    envs: {PORT: 8080}
    name: notes
    timeout: 1200
    type: stdio
  # For work
  tickets:
    type: streamable_http
    enabled: false
    uri: https://$REGION.example.com/mcp
    envs:
      REGION: eu
    env_keys: [TICKETS_KEY]
    headers:
      X-Key: $TICKETS_KEY
    available_tools: [find]
GOOSE_PROVIDER: local # for now
