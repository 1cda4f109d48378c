// The service's API, and the session that the browser holds for it.

const STORED = "fitserve.session";
const SCOPES = ["predict", "read", "train", "admin"];

export function session() {
  const stored = JSON.parse(localStorage.getItem(STORED));
  return stored && new Date(stored.expires_at) > new Date() ? stored : null;
}

export const can = (scope) => SCOPES.indexOf(session()?.scope) >= SCOPES.indexOf(scope);
export const managesKeys = () => can("admin") && !session().models;

/** Trade a key, or a link's code, for a session. The key itself is never stored. */
export async function signIn(secret) {
  const response = await request("POST", "session", { secret });
  localStorage.setItem(STORED, await response.text());
}

export async function signOut() {
  await request("DELETE", "session");
  forgetSession();
}

function forgetSession() {
  localStorage.removeItem(STORED);
  dispatchEvent(new Event("signedout"));
}

/** Addresses are relative to the page's, so that a proxy may put the service under a prefix. */
export function address(path, query = {}) {
  const url = new URL(path, location.href);
  url.search = new URLSearchParams(Object.entries(query).filter(([, value]) => value != null));
  return url.href;
}

function failure(status, text) {
  let detail = status
    ? `The service answered with the status ${status}. Try again shortly.`
    : "The service cannot be reached. Check that it is running, then try again.";
  // A proxy's own errors are not problem documents.
  if (text?.startsWith("{")) detail = JSON.parse(text).detail ?? detail;
  return Object.assign(new Error(detail), { status });
}

async function request(method, path, { body, query, signal, secret } = {}) {
  const headers = { Authorization: `Bearer ${secret ?? session()?.token}` };
  for (let tries = 3; ; tries--) {
    const options = { method, headers, signal, body: body && JSON.stringify(body) };
    const response = await fetch(address(path, query), options).catch((error) => {
      throw signal?.aborted ? error : failure(0);
    });
    if (response.ok) return response;
    if (response.status === 401 && !secret) forgetSession();
    const seconds = response.status === 429 ? Number(response.headers.get("Retry-After")) : Infinity;
    if (!tries || seconds > 3) throw failure(response.status, await response.text());
    await new Promise((resume) => setTimeout(resume, 1000 * seconds * (1 + Math.random())));
  }
}

// An identifier past 2^53 would be shown with other digits.
const keepDigits = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source) ? context.source : value;

const json = async (answer, reviver) => JSON.parse((await (await answer).text()) || "null", reviver);

export const get = (path, query, signal) => json(request("GET", path, { query, signal }));
export const post = (path, body) => json(request("POST", path, { body }));
export const put = (path, body) => json(request("PUT", path, { body }));
export const remove = (path) => json(request("DELETE", path));

export const firstRows = async (dataset, limit) =>
  (await json(request("GET", `datasets/${dataset}/rows`, { query: { limit } }), keepDigits)).rows;

export const getBlob = async (path, query, signal) => (await request("GET", path, { query, signal })).blob();

export async function download(path, query, filename) {
  const href = URL.createObjectURL(await getBlob(path, query));
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/** `fetch` cannot tell how much it has sent. */
export function upload(file, options, onProgress) {
  return new Promise((resolve, reject) => {
    const call = new XMLHttpRequest();
    call.open("POST", address("datasets", { ...options, filename: file.name }));
    call.setRequestHeader("Authorization", `Bearer ${session()?.token}`);
    call.setRequestHeader("Content-Type", "application/octet-stream");
    call.upload.onprogress = (event) => onProgress(event.loaded / event.total);
    call.onloadend = () => {
      if (call.status === 401) forgetSession();
      if (call.status === 201) resolve(JSON.parse(call.responseText));
      else reject(failure(call.status, call.responseText));
    };
    call.send(file);
  });
}

/** Show a job as it changes, and return it once it has ended. It outlasts a restart of the service. */
export async function follow(job, show, signal) {
  while (hasNotEnded(job)) {
    show(job);
    job = await get(`jobs/${job.id}`, { wait: 0.4 }, signal).catch(async (error) => {
      if (![0, 502, 503].includes(error.status)) throw error;
      show(job, error);
      await new Promise((resume) => setTimeout(resume, 2000));
      return job;
    });
  }
  return job;
}

export const hasNotEnded = (job) => ["queued", "running"].includes(job.status);
