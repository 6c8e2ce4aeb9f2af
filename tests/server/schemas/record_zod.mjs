// Writes recorded/zod.json. Copy it to a folder that has zod 4 installed, and run: node record_zod.mjs > zod.json
import { z } from "zod";

const tree = z.object({ name: z.string(), get children() { return z.array(tree); } });
const cat = z.object({ kind: z.literal("cat"), lives: z.int().min(1).max(9) });
const dog = z.object({ kind: z.literal("dog"), good: z.boolean() });
// Each type with a value that it takes.
const types = {
  string: [z.string().min(1).max(20), "a"],
  regex: [z.string().regex(/^(?!\.)\w+$/), "a_b"],
  affixes: [z.string().startsWith("a").endsWith("z").includes("m"), "a/m z"],
  lowercase: [z.string().lowercase(), "é a"],
  email: [z.email(), "a.b@example.com"],
  url: [z.url(), "https://example.com/a?b=c#d"],
  uuid: [z.uuid(), "123e4567-e89b-42d3-a456-426614174000"],
  guid: [z.guid(), "123e4567-e89b-02d3-0456-426614174000"],
  nanoid: [z.nanoid(), "V1StGXR8_Z5jdHi6B-myT"],
  cuid2: [z.cuid2(), "tz4a98xxat96iws9zmbrgj3a"],
  ulid: [z.ulid(), "01ARZ3NDEKTSV4RRFFQ69G5FAV"],
  emoji: [z.emoji(), "🦩"],
  base64: [z.base64(), "aGk="],
  base64url: [z.base64url(), "aGk"],
  jwt: [z.jwt(), "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.e30.c2ln"],
  e164: [z.e164(), "+4712345678"],
  hostname: [z.hostname(), "a.example.com"],
  ipv4: [z.ipv4(), "192.0.2.1"],
  ipv6: [z.ipv6(), "2001:db8::1"],
  cidrv4: [z.cidrv4(), "192.0.2.0/24"],
  date: [z.iso.date(), "2024-02-29"],
  time: [z.iso.time(), "12:30"],
  datetime: [z.iso.datetime({ offset: true }), "2024-02-29T12:30:00+01:00"],
  duration: [z.iso.duration(), "P1DT2H"],
  int: [z.int(), -9007199254740991],
  positive: [z.number().positive().multipleOf(0.25), 1.25],
  float64: [z.float64(), 0.5],
  enum: [z.enum(["a", "b"]), "b"],
  nullable: [z.string().nullable(), null],
  tuple: [z.tuple([z.string(), z.int()]).rest(z.boolean()), ["a", 1, true]],
  record: [z.record(z.string(), z.number()), { "a b": 1 }],
  keyedRecord: [z.partialRecord(z.enum(["a", "b"]), z.int()), { b: 1 }],
  patternRecord: [z.record(z.string().regex(/^x-/), z.string()), { "x-a": "b" }],
  union: [z.union([z.int().min(5), z.string()]), "3"],
  discriminated: [z.discriminatedUnion("kind", [cat, dog]), { kind: "dog", good: true }],
  intersection: [z.intersection(z.looseObject({ a: z.int() }), z.looseObject({ b: z.int() })), { a: 1, b: 2 }],
  never: [z.union([z.never(), z.int()]), 3],
  recursive: [tree, { name: "a", children: [{ name: "b", children: [] }] }],
  json: [z.json(), { a: [1, null] }],
  template: [z.templateLiteral([z.int(), "px"]), "12px"],
};
const lines = Object.entries(types).map(([name, [type, value]]) => {
  const tool = z.object({ value: type });
  return `"${name}": ${JSON.stringify([z.toJSONSchema(tool), tool.parse({ value })])}`;
});
console.log(`{\n${lines.join(",\n")}\n}`);
