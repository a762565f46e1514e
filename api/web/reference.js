/** The API's reference, made from openapi.json. */
import { get } from "./api.js";
import { card, faint, h, table } from "./dom.js";

/**
 * @template {{$ref?: string}} T
 * @param {OpenApi} api
 * @param {T} node
 * @returns {T}
 */
const resolve = (api, node) =>
  node.$ref
    ? node.$ref
        .split("/")
        .slice(1)
        .reduce((parent, key) => Reflect.get(parent, key), Object(api))
    : node;

/**
 * @param {Schema} schema
 * @returns {string}
 */
function typeOf(schema) {
  if (schema.$ref) return `${schema.$ref.split("/").at(-1)}`;
  if (schema.oneOf) return schema.oneOf.map(typeOf).join(" or ");
  if (schema.items) return `list of ${typeOf(schema.items)}`;
  if (schema.properties?.data) return `a page: ${typeOf(schema.properties.data)}`;
  const choices = schema.enum ?? (schema.const === undefined ? undefined : [schema.const]);
  const range = schema.maximum === undefined ? "" : `, ${schema.minimum} to ${schema.maximum}`;
  const names = (choices ?? [schema.type ?? "any"])
    .flat()
    .filter((name) => name !== null && name !== "null");
  return names.join(choices ? ", " : " or ") + range;
}

/** @param {Schema} schema */
const meaningOf = (schema) => [
  schema.description,
  schema.default !== undefined && ` Default: ${schema.default}.`,
];

/** @param {Described} body */
const contentOf = ({ content = {} }) =>
  Object.entries(content)
    .map(([type, { schema }]) => (schema && type.endsWith("json") ? typeOf(schema) : type))
    .join(", ");

/**
 * @param {OpenApi} api
 * @param {string} path
 * @param {string} method
 */
function operationOf(api, path, method) {
  const operation = api.paths[path][method];
  const parameters = [...(api.paths[path].parameters ?? []), ...(operation.parameters ?? [])].map(
    (node) => {
      const each = resolve(api, node);
      return [
        h("code", {}, each.name),
        `${each.in}${each.required ? ", required" : ""}`,
        typeOf(each.schema),
        meaningOf({ ...each.schema, ...each }),
      ];
    },
  );
  const body = operation.requestBody && resolve(api, operation.requestBody);
  if (body) parameters.push([h("code", {}, "body"), "", contentOf(body), [body.description]]);
  const answers = Object.entries(operation.responses).map(([status, node]) => {
    const answer = resolve(api, node);
    return [status === "default" ? "an error" : status, contentOf(answer), answer.description];
  });
  return h(
    "details",
    {},
    h(
      "summary",
      {},
      h("code", {}, h("span", { class: "method" }, method.toUpperCase()), path),
      h("span", { class: "faint" }, ` · ${operation.summary}`),
    ),
    operation.description && h("p", {}, operation.description),
    parameters.length > 0 && table(["Takes", "Where", "Type", "Meaning"], parameters),
    table(["Answer", "Body", "Meaning"], answers),
  );
}

/**
 * @param {OpenApi} api
 * @param {Schema} schema
 * @param {string} prefix
 * @returns {Child[][]}
 */
const membersOf = (api, schema, prefix) => [
  ...(schema.allOf ?? []).flatMap((part) => membersOf(api, resolve(api, part), prefix)),
  ...Object.entries(schema.properties ?? {}).flatMap(([key, member]) => [
    [h("code", {}, prefix + key), typeOf(member), meaningOf(member)],
    ...membersOf(api, member, `${prefix}${key}.`),
  ]),
];

/** @param {string} path */
const topicOf = (path) =>
  path.includes("/quantd/")
    ? "The Hub protocol"
    : (path.match(/^\/v1\/(checkpoints|corpora|uploads|jobs|artifacts)/)?.[0] ?? "The server");

/** @type {View} */
export async function referenceView(_, signal) {
  /** @type {OpenApi} */
  const api = await get("/openapi.json", signal);
  const paths = Object.keys(api.paths);
  const topics = [...new Set(paths.map(topicOf))].map((topic) =>
    card(
      topic,
      paths
        .filter((path) => topicOf(path) === topic)
        .map((path) =>
          Object.keys(api.paths[path]).map(
            (method) => method !== "parameters" && operationOf(api, path, method),
          ),
        ),
    ),
  );
  const shapes = Object.entries(api.components.schemas).map(([name, schema]) => {
    const members = membersOf(api, schema, "");
    return (
      members.length > 0 &&
      h(
        "details",
        {},
        h("summary", {}, name),
        faint(schema.description),
        table(["Member", "Type", "Meaning"], members),
      )
    );
  });
  return [
    h("h1", {}, `The API of quantd ${api.info.version}`),
    faint(api.info.description),
    topics,
    card("Shapes", shapes),
  ];
}
