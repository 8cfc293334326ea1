import http from "node:http";

const agent = new http.Agent({ keepAlive: true });

/**
 * Sends `json`, or GETs without it, on a kept-alive connection. `fetch` would cost several times the CPU.
 * @param {string} url
 * @param {unknown} [json]
 * @returns {Promise<string>} The body of a 2xx response.
 */
export function request(url, json, method = "POST") {
  const post = json === undefined ? {} : { method, headers: { "content-type": "application/json" } };
  return new Promise((resolve, reject) => {
    const sent = http.request(url, { agent, ...post }, (response) => {
      const status = response.statusCode ?? 0;
      let body = "";
      response.on("data", (chunk) => (body += chunk));
      response.on("error", reject);
      response.on("end", () => (status < 300 ? resolve(body) : reject(new Error(`${url}: ${status} ${body}`))));
    });
    sent.on("error", reject).end(JSON.stringify(json));
  });
}
