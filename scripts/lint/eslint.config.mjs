import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { files: ["agent/**", "scripts/**", "tests/**"], languageOptions: { globals: globals.node } },
  { files: ["agent-client/**", "tests/**"], languageOptions: { globals: globals.browser } },
];
