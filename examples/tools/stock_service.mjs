// The service behind the HTTP tool in http.toml.
import { createServer } from "node:http";
import { json } from "node:stream/consumers";

const stock = new Map([["teapot", 12]]);

const server = createServer(async (request, response) => {
  if (request.headers.authorization !== `Bearer ${process.env.STOCK_KEY}`) {
    return response.writeHead(401).end("Wrong key.");
  }
  const { item } = await json(request).catch(() => ({}));
  if (!stock.has(item)) return response.writeHead(404).end("We do not sell that.");
  response.end(JSON.stringify({ item, in_stock: stock.get(item) }));
});

server.listen(process.env.PORT ?? 3400, "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${server.address().port}`);
});
