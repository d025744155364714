// The link to the daemon. The page polls, so every answer proves that the daemon was alive a moment ago.
//
//   connecting   nothing has been heard yet
//   live         every poll has had a recent answer
//   silent       an answer is overdue: the daemon is frozen, the network drops packets, or the tab has just woken
//   down         the last request failed, and `cause` says how
//   refused      the daemon does not accept this page's password

const OVERDUE = 3000, RETRY = 500; // milliseconds
const PATIENCE = { head: 4000, body: 30_000 }; // milliseconds before a request is made again

export class HttpError extends Error {
  constructor(status, text) {
    super(text.trim() || `status ${status}`);
    this.status = status;
  }
}

export function request(path, options = {}) {
  // Not a relative address: that would take over a password from the page's own, which fetch refuses.
  return fetch(new URL(`v1/${path}`, location.origin + location.pathname), { ...options, headers: { "Tomd-Page": "1" } });
}

export async function get(path) {
  const controller = new AbortController(), limit = (milliseconds) => setTimeout(() => controller.abort(), milliseconds);
  let timer = limit(PATIENCE.head);
  try {
    const response = await request(path, { signal: controller.signal });
    clearTimeout(timer);
    timer = limit(PATIENCE.body);
    if (response.ok) return await response.json();
    const isOurs = response.headers.get("Content-Type")?.startsWith("text/plain"); // a proxy answers with a whole page
    throw new HttpError(response.status, isOurs ? await response.text() : "");
  } finally {
    clearTimeout(timer);
  }
}

// Waits so long, and then until the tab is in sight.
export async function pause(milliseconds) {
  await new Promise((resolve) => setTimeout(resolve, milliseconds));
  while (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
}

export class Connection {
  #polls = [];
  #began = Date.now();

  constructor(onRefused) {
    this.onRefused = onRefused;
  }

  get state() {
    const errors = this.#errors;
    if (errors.some(isRefusal)) return "refused";
    if (errors.some((error) => error.name !== "AbortError")) return "down";
    if (errors.length || this.#polls.some(({ askedAt, every }) => Date.now() - (askedAt ?? this.#began) > every + OVERDUE)) return "silent";
    return this.age === null ? "connecting" : "live";
  }

  get cause() {
    return this.#errors.find((error) => error instanceof HttpError)?.message;
  }

  // The seconds since the oldest of what is shown was asked for.
  get age() {
    const times = this.#polls.map(({ askedAt }) => askedAt);
    return times.includes(null) ? null : (Date.now() - Math.min(...times)) / 1000;
  }

  get #errors() {
    return this.#polls.map(({ error }) => error).filter(Boolean);
  }

  // Runs `ask` for ever, with a pause of `every` milliseconds.
  async poll(every, ask) {
    const poll = { every, askedAt: null, error: null };
    for (this.#polls.push(poll); ; await pause(poll.error ? RETRY : every)) {
      const askedAt = Date.now();
      try {
        await ask();
        Object.assign(poll, { askedAt, error: null });
      } catch (error) {
        poll.error = error;
        if (isRefusal(error)) this.onRefused();
      }
    }
  }
}

const isRefusal = (error) => error.status === 401 || error.status === 403;
