// Prints seeded GraphQL documents, some of them damaged, each with what graphql-js would run for it.
const {parse, execute, buildSchema, getOperationAST, visit} = require("graphql");

let state = Number(process.argv[2]);
const below = (n) => (state = (Math.imul(state, 1664525) + 1013904223) >>> 0, (state >>> 8) % n);
const pick = (...items) => items[below(items.length)];
const maybe = (make) => (below(3) ? [] : make());
const some = (most, make) => Array.from({length: 1 + below(most)}, make).flat();

const FIELDS = ["okA", "okB", "ok_1", "okC", "okD", "okE", "drop", "on", "query", "mutation"];
const name = () => pick(...FIELDS, "fragment", "true", "null");
const STRINGS = ['""', '"a"', '"} mutation { drop }"', '"\\"#"', '"\\\\"', '"\\u00e9\\n\\/"', '"é😀"',
    '"\\uD83D\\uDE00"', '"\\u{1F600}"', '""""""', '"""a\n"b" } # """', '"""\\""" { drop } """'];

function value(depth, constant) {
    const kind = below(depth ? 6 : 4);
    if (kind === 0) return [pick("0", "-1", "12", "1.5", "1e9", "-0.25E-3")];
    if (kind === 1) return [pick(...STRINGS)];
    if (kind === 2 || (kind === 3 && constant)) return [name()];
    if (kind === 3) return ["$", name()];
    if (kind === 4) return ["[", ...maybe(() => some(3, () => value(depth - 1, constant))), "]"];
    return ["{", ...maybe(() => some(2, () => [name(), ":", ...value(depth - 1, constant)])), "}"];
}

const args = (constant) => ["(", ...some(2, () => [name(), ":", ...value(2, constant)]), ")"];
const directives = (constant) => maybe(() => ["@", name(), ...maybe(() => args(constant))]);
const type = () => [...(below(3) ? ["T"] : ["[", ...type(), "]"]), ...maybe(() => ["!"])];
const variable = () => ["$", name(), ":", ...type(), ...maybe(() => ["=", ...value(2, true)]),
    ...directives(true)];

function selection(depth) {
    const kind = below(depth ? 6 : 5);
    if (kind === 4) return ["...", pick("F", "G", "H"), ...directives()];
    if (kind === 5) return ["...", ...maybe(() => ["on", "Root"]), ...directives(), ...selections(depth - 1)];
    return [...maybe(() => [name(), ":"]), pick(...FIELDS.slice(0, 6), pick(...FIELDS)), ...maybe(args),
        ...directives(), ...(depth ? maybe(() => selections(depth - 1)) : [])];
}

const selections = (depth) => ["{", ...some(3, () => selection(depth)), "}"];
const operation = (label) => [pick("query", "mutation", "mutation", "mutation", "subscription"), ...label,
    ...maybe(() => ["(", ...some(2, variable), ")"]), ...directives(), ...selections(2)];
const fragment = (label) => ["fragment", label, "on", "Root", ...directives(), ...selections(1)];

function generate() {
    const labels = pick([], ["A"], ["A", "B"], ["A", "query", "B"]);
    const definitions = labels.map((label) => operation([label]));
    if (!labels.length) definitions.push(below(4) ? operation([]) : selections(2));
    for (const label of "FGH") definitions.splice(below(definitions.length + 1), 0, fragment(label));
    const tokens = definitions.flat();
    const damage = below(6);
    if (damage === 0) tokens.splice(below(tokens.length), 1);
    if (damage === 1) tokens.splice(below(tokens.length), 0, tokens[below(tokens.length)]);
    const gap = () => pick(" ", " ", " ", ",", "\n", "\r\n", "\r", "\t", "\ufeff", ' # } " drop\n');
    const characters = [...tokens.map((token) => token + (/\w|"/.test(token) || below(2) ? gap() : "")).join("")];
    if (damage === 2) characters.splice(below(characters.length), below(2), pick(..."\"\\#.-+e0{}$!&|'é", ""));
    return {query: characters.join(""), operationName: below(12) ? pick(...labels) : pick("B", undefined)};
}

// The executor runs a document against this schema, and the fields that it resolves are noted.
function fieldsRun(document, operation, operationName) {
    const names = new Set(["unused"]);
    visit(document, {Field: (node) => void names.add(node.name.value)});
    const fields = [...names].map((field) => `${field}: Int`).join(" ");
    const schema = buildSchema(`schema {query: Root mutation: Root subscription: Root} type Root {${fields}}`,
        {assumeValid: true});
    // yett knows no schema, so variables, type conditions and aliases are taken out.
    let aliases = 0;
    const root = {kind: "NamedType", name: {kind: "Name", value: "Root"}};
    const plain = visit(document, {
        OperationDefinition: (node) => ({...node, variableDefinitions: []}),
        NamedType: {leave: () => root},
        Field: {leave: (node) => ({...node, alias: {kind: "Name", value: `a${aliases++}`}})},
    });
    const run = new Set();
    const fieldResolver = (source, _, context, info) => void run.add(info.fieldName);
    const {errors} = execute({schema, document: plain, operationName, fieldResolver});
    if (errors) throw errors[0];
    return {kind: operation.operation, fields: [...run]};
}

function expected({query, operationName}) {
    let document;
    try {
        document = parse(query);
    } catch {
        return {kind: "invalid"};
    }
    if (!document.definitions.every((node) => /^(Operation|Fragment)Definition$/.test(node.kind)))
        return {kind: "invalid"};
    const labels = document.definitions.map((node) => `${node.kind} ${node.name?.value}`);
    const operation = getOperationAST(document, operationName);
    if (!operation || new Set(labels).size < labels.length) return {kind: "unclear"};
    let undefinedFragment = false;
    visit(document, {FragmentSpread: (node) => {
        undefinedFragment ||= !labels.includes(`FragmentDefinition ${node.name.value}`);
    }});
    return {...fieldsRun(document, operation, operationName), undefinedFragment};
}

for (let count = Number(process.argv[3]); count > 0; count--) {
    const request = generate();
    console.log(JSON.stringify({request, ...expected(request)}));
}
