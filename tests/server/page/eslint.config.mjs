// For the web page. Undefined names and wrong types are left to tsc.
const errors = [
  "array-callback-return",
  "default-case-last",
  "eqeqeq",
  "for-direction",
  "no-async-promise-executor",
  "no-cond-assign",
  "no-console",
  "no-constant-binary-expression",
  "no-constant-condition",
  "no-debugger",
  "no-dupe-else-if",
  "no-else-return",
  "no-empty",
  "no-eval",
  "no-fallthrough",
  "no-implied-eval",
  "no-invalid-regexp",
  "no-irregular-whitespace",
  "no-misleading-character-class",
  "no-nested-ternary",
  "no-new-func",
  "no-prototype-builtins",
  "no-script-url",
  "no-self-assign",
  "no-self-compare",
  "no-shadow",
  "no-template-curly-in-string",
  "no-throw-literal",
  "no-unreachable",
  "no-unsafe-finally",
  "no-unsafe-optional-chaining",
  "no-unused-private-class-members",
  "no-useless-assignment",
  "no-useless-escape",
  "no-var",
  "prefer-const",
  "use-isnan",
  "valid-typeof",
];

const parsesHtml =
  "/^(innerHTML|outerHTML|srcdoc|insertAdjacentHTML|setHTMLUnsafe|createContextualFragment|DOMParser)$/";

export default [
  {
    rules: {
      ...Object.fromEntries(errors.map((rule) => [rule, "error"])),
      "no-unused-vars": ["error", { ignoreRestSiblings: true }],
      "no-restricted-syntax": [
        "error",
        { selector: `Identifier[name=${parsesHtml}]`, message: "Text must never become HTML." },
      ],
    },
  },
];
