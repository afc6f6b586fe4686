"""An MCP server over stdio, or over HTTP if given a port. Each run of its tool leaves a mark."""

import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer

import spanreel

server = MCPServer("forecasts")


@server.tool()
@spanreel.tool
def weather(city: str) -> str:
    Path(f"ran-{city}").touch()
    return f"Mild in {city}."


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
