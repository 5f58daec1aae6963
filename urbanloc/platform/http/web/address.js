// The page's address names the region and what is open, so that it can be reloaded and shared. MapLibre keeps the view.

export const inAddress = (name) => new URLSearchParams(location.search).get(name);

/** A null value removes its name. */
export function setAddress(values) {
  const address = new URL(location);
  for (const [name, value] of Object.entries(values))
    value == null ? address.searchParams.delete(name) : address.searchParams.set(name, value);
  if (address.href !== location.href) history.replaceState(null, "", address);
}
