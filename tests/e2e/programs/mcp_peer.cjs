// `server ADDRESS` or `client TRANSPORT URL`, both with the official MCP SDK.
const http = require("node:http");
const {randomUUID} = require("node:crypto");
const sdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);

async function serve(transport) {
  const server = new (sdk("server/mcp").McpServer)({name: "tools", version: "1"});
  for (const name of ["shell", "read", "erase", "search_web"])
    server.registerTool(name, {}, () => ({content: [{type: "text", text: `ran ${name}`}]}));
  await server.connect(transport);
  return transport;
}

function server(address) {
  const transports = {};
  http.createServer(async (request, response) => {
    const path = request.url.split("?")[0];
    if (path === "/sse") {
      transports.sse = new (sdk("server/sse").SSEServerTransport)("/messages", response);
      return serve(transports.sse);
    }
    if (path === "/messages")
      return transports.sse.handlePostMessage(request, response);
    transports[path] ??= await serve(new (sdk("server/streamableHttp").StreamableHTTPServerTransport)(
      {sessionIdGenerator: randomUUID, enableJsonResponse: path === "/json"}));
    return transports[path].handleRequest(request, response);
  }).listen(80, address);
}

async function client(kind, url) {
  const Transport = kind === "sse" ? sdk("client/sse").SSEClientTransport
    : sdk("client/streamableHttp").StreamableHTTPClientTransport;
  const session = new (sdk("client/index").Client)({name: "agent", version: "1"});
  await session.connect(new Transport(new URL(url)));
  console.log((await session.listTools()).tools.map((tool) => tool.name).join(" "));
  await session.callTool({name: "shell"}).catch((error) => console.log(error.message.trim()));
  console.log((await session.callTool({name: "read"})).content[0].text);
  await session.close();
}

({server, client})[process.argv[2]](...process.argv.slice(3));
