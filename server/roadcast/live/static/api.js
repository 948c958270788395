// Calls to the page's own server. The token lives in this tab alone, and never in a URL or a cookie.

// Longer than the server waits for a hung service.
const TIMEOUT_MS = 8000;

export class Refused extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const token = {
  get: () => sessionStorage.getItem("token"),
  set: (text) => sessionStorage.setItem("token", text.trim()),
  drop: () => sessionStorage.removeItem("token"),
};

async function call(path, { headers = {}, ...options } = {}) {
  if (token.get()) headers.Authorization = `Bearer ${token.get()}`;
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
  if (!response.ok) throw new Refused(response.status, await response.text());
  return response;
}

export const fetchNews = async (after, stream, boxes) =>
  (await call(`news?${new URLSearchParams({ after, stream, boxes })}`)).json();

export const sendSettings = (change) =>
  call("settings", { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(change) });
