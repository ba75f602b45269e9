// The JSON API. A refusal is thrown as an ApiError, which main.js shows.
import { ask, el, remembered, toast } from "./dom.js";

export class ApiError extends Error {}

const token = remembered("token", "");

function address(path, parameters) {
  const pairs = Object.entries(parameters).flatMap(([key, values]) => [values].flat().map((value) => [key, value]));
  return `api/${path}?${new URLSearchParams(pairs.filter(([, value]) => value != null))}`;
}

async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new ApiError("The server does not answer.");
  });
  if (response.ok || response.status === 401) return response;
  throw new ApiError((await response.json().catch(() => ({}))).error ?? `The server answered ${response.status}.`);
}

export async function get(path, parameters = {}) {
  return (await request(address(path, parameters), { signal: AbortSignal.timeout(30_000) })).json();
}

export async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json", Authorization: `Bearer ${encodeURIComponent(token.value)}` };
  const response = await request(`api/${path}`, { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json();
  if (response.ok) return answer;
  const given = await ask(answer.error, "Use this token");
  if (given === null) throw new ApiError("Nothing was changed.");
  token.value = given.trim();
  return post(path, body);
}

const FORMATS = { csv: "Counts (CSV)", objects: "Objects (CSV)", ecotaxa: "EcoTaxa archive", report: "Report (HTML)" };

/** Makes a menu download what `scope()` returns. */
export function downloads(select, scope) {
  select.append(new Option("Download", ""), ...Object.entries(FORMATS).map(([format, text]) => new Option(text, format)));
  select.onchange = async () => {
    const format = select.value;
    select.value = "";
    toast("Preparing the download");
    const response = await request(address("download", { ...scope(), format }));
    const download = response.headers.get("Content-Disposition").match(/filename="(.*)"/)[1];
    const href = URL.createObjectURL(await response.blob());
    el("a", { href, download }).click();
    toast(`Saved ${download}. ${decodeURIComponent(response.headers.get("Streamer-Notes"))}`);
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };
  return select;
}
