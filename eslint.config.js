// For the page's script in audit/data/. `./dev lint` says where the packages are, in NODE_PATH.
module.exports = [{
  files: ["audit/data/*.js"],
  languageOptions: {sourceType: "module", globals: require("globals").browser},
  rules: {
    ...require("@eslint/js").configs.recommended.rules,
    "eqeqeq": "error",
    "max-len": ["error", 100],
    "max-lines-per-function": ["error", 60],
    "no-eval": "error",
    "no-shadow": "error",
    "prefer-const": "error",
    // The record's text is the sandbox's, and must never be parsed as HTML.
    "no-restricted-properties": ["error", {property: "innerHTML"}, {property: "outerHTML"},
      {property: "insertAdjacentHTML"}, {object: "document", property: "write"}],
  },
}];
