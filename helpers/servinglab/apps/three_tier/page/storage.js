// Keeps the login and the input in this tab's sessionStorage. storage.py is the other half.

// Behind a proxy, several pages share an origin and differ only in their paths.
const key = `three_tier ${location.pathname}`;

// The browser notes a logout itself, because a restarted Streamlit misses the first click.
function noteLogout(event) {
  if (event.target.closest(".st-key-log_out button")) localStorage.setItem(key, Date.now());
}
document.addEventListener("click", noteLogout, { capture: true });

export default function ({ data, setTriggerValue }) {
  // Streamlit hears of a text only when its box loses the focus, which F5 does not cause.
  function typed() {
    const boxes = data.texts.map((name) => [
      name,
      document.querySelector(`[class*="st-key-${name}-"] textarea`)?.value,
    ]);
    return Object.fromEntries(boxes.filter(([, text]) => text !== undefined));
  }

  function synchronise() {
    const stored = JSON.parse(sessionStorage.getItem(key));
    // All tabs share the time of the last logout. It ends every login that is older.
    const lastLogout = localStorage.getItem(key);
    if (!data.asking && !data.kept) {
      sessionStorage.removeItem(key);
    } else if (stored && stored.lastLogout !== lastLogout) {
      setTriggerValue("found", { token: stored.token, logged_out: true });
    } else if (data.asking) {
      setTriggerValue("found", stored ?? { name: "" });
    } else {
      const inputs = { ...data.kept.inputs, ...typed() };
      sessionStorage.setItem(key, JSON.stringify({ ...data.kept, inputs, lastLogout }));
    }
  }

  // Assigned and not added, because this function runs again whenever `data` changes.
  document.oninput = synchronise;
  window.onstorage = (event) => {
    if (event.storageArea === localStorage && event.key === key) synchronise();
  };
  try {
    synchronise();
  } catch {
    // The browser forbids storage. The page works without it, until the next reload.
    if (data.asking) setTriggerValue("found", { name: "" });
  }
}
