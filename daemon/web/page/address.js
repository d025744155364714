// The part of the address after # names the chosen agent, so a link can open on one.

export const chosenName = () => new URLSearchParams(`name=${location.hash.slice(1)}`).get("name");
export const goTo = (name) => (location.hash = encodeURIComponent(name ?? ""));
