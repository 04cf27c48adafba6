/** The path that the app is under, such as "/ai", or "". Pages are at its top, and the console too. */
export const basePath = location.pathname.replace(/\/(_roost\/)?[^/]*$/, "");

/** The address of one of the app's own paths, such as "/api/orders". */
export const inApp = (path: string) => basePath + path;
