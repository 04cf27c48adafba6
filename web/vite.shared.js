import { fileURLToPath } from "node:url";
import react from "@vitejs/plugin-react";

const roost = process.env.ROOST_URL ?? "http://127.0.0.1:8787";

// Whatever a model writes, the page loads nothing from another host and runs only its own script.
const policy = [
  "default-src 'self'",
  // The voice hooks load their microphone code from a blob.
  "script-src 'self' blob:",
  "img-src 'self' data: blob:",
  "media-src 'self' data: blob:",
  "style-src 'self' 'unsafe-inline'",
  "base-uri 'none'",
  "form-action 'self'",
].join("; ");

const contentSecurityPolicy = {
  name: "content-security-policy",
  apply: "build",
  transformIndexHtml: () => [
    { tag: "meta", attrs: { "http-equiv": "Content-Security-Policy", content: policy } },
  ],
};

const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));

/** Vite's settings for the page in `source`. Both paths start from this file's folder. */
export function page(source, output) {
  return {
    root: path(source),
    publicDir: path("public"),
    base: "./",
    plugins: [react(), contentSecurityPolicy],
    build: {
      outDir: path(output),
      emptyOutDir: true,
      assetsInlineLimit: 0,
      reportCompressedSize: false,
      chunkSizeWarningLimit: 1000,
      license: { fileName: "assets/licenses.md" },
    },
    server: {
      proxy: { "^/(agents|api|auth|mcp|v1|_roost)(/|$)": { target: roost, ws: true } },
    },
  };
}
