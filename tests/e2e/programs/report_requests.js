// Answers each request with what Node's parser made of it, and prints a line for each.
const http = require("http");

http.createServer((request, response) => {
  let length = 0;
  request.on("data", (piece) => (length += piece.length));
  request.on("end", () => {
    console.log(request.method);
    response.end([request.method, request.headers.host, request.url, length].join(" "));
  });
}).listen(80, process.argv[2]);
