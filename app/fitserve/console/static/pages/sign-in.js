import { session, signIn } from "../api.js";
import { h } from "../dom.js";
import { prose } from "../format.js";
import { redraw } from "../navigation.js";
import { field, form, problem } from "../widgets.js";

export function signInPage(error) {
  const key = h("input", { type: "password", required: true, autofocus: true, autocomplete: "off", pattern: "[ -~]+" });
  async function enter() {
    await signIn(key.value.trim()).catch((failure) => {
      throw failure.status === 401 ? new Error("That key is wrong, or has been revoked.") : failure;
    });
    redraw();
  }
  return h("section.card.narrow",
    h("h1", { tabindex: -1 }, "Sign in"),
    h("p.muted", "Post a table; get a versioned, honestly evaluated, very fast prediction endpoint."),
    error && problem(error),
    form("Sign in", enter, field("Key", key)),
    h("p.small.muted", prose(
      "The admin key is `FITSERVE_API_KEY`, or else in the file `fitserve-data/api-key` where the service " +
      "was started. Or run `fitserve console` there, for a link that signs you in.",
    )),
  );
}

export async function useLink(code) {
  // The code leaves the address bar and the tab's history before anything else happens.
  history.replaceState(null, "", "#/");
  try {
    await signIn(code);
  } catch (error) {
    const used = new Error("That link has been used, or is over 15 minutes old.");
    if (!session()) return signInPage(error.status === 401 ? used : error);
  }
  redraw();
}
