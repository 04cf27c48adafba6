// Zod, which the AI SDK uses, tries `new Function` as it loads. The page's Content Security Policy
// refuses that, and the browser logs an error. So this module must be imported before the SDK.
import { config } from "zod/v4/core";

config({ jitless: true });
