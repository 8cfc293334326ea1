// For all the JavaScript outside benches. Paths start at the repository's root, where .ci/run calls ESLint.
import js from "@eslint/js";
import globals from "globals";

const browserCode = ["src/http/assets/*.js"];

export default [
  js.configs.recommended,
  { rules: { eqeqeq: ["error", "smart"], "no-var": "error", "prefer-const": "error" } },
  { ignores: browserCode, languageOptions: { globals: globals.node } },
  { files: browserCode, languageOptions: { globals: { ...globals.browser, Idiomorph: "readonly" } } },
  // They pass functions to the page.
  { files: ["tests/clients/dashboard*.js"], languageOptions: { globals: globals.browser } },
];
