"""The MCP front end: tools over stdio or HTTP. The only package that imports the SDK."""
