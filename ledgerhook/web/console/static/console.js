// Progressive enhancement: every page and form works without this file.

const isTyping = () => document.activeElement.matches("input, select");

addEventListener("keydown", (event) => {
  if (event.key === "/" && !isTyping()) {
    event.preventDefault();
    document.querySelector(".search input")?.select();
  }
});

// Typing replaces a suggested amount instead of adding digits to it.
addEventListener("focusin", ({ target }) => target.name === "amount_minor" && target.select());

const refreshSeconds = document.querySelector("[data-refresh-seconds]")?.dataset.refreshSeconds;
if (refreshSeconds) {
  setInterval(() => {
    if (!document.hidden && !isTyping() && !document.querySelector(":popover-open")) {
      location.reload();
    }
  }, refreshSeconds * 1000);
}
