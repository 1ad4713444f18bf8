// Prints random values as JavaScript and its libraries store them, each with what it stands for.
// A case with no `means` has no lossless reading. Run it with TZ=Europe/Madrid.
import Papa from "papaparse";
import pg from "pg-types";
import XLSX from "xlsx";

let seed = 11;
const random = () => (seed = (seed * 48271) % 2147483647) / 2147483647;
const below = (n) => Math.floor(random() * n);

const OID = { bool: 16, bytea: 17, int8: 20, ints: 1007, date: 1082, timestamptz: 1184, numeric: 1700 };
const fromPostgres = (type, text) => pg.getTypeParser(OID[type])(text);
const fromCsv = (value, dynamicTyping) =>
  Papa.parse(Papa.unparse([{ id: 1, value }]), { header: true, dynamicTyping }).data[0].value;
function fromSheet(value, raw) {
  const book = XLSX.utils.book_new();
  XLSX.utils.book_append_sheet(book, XLSX.utils.aoa_to_sheet([["id", "value"], [1, value]]));
  const [sheet] = Object.values(XLSX.read(XLSX.write(book, { type: "buffer" })).Sheets);
  return XLSX.utils.sheet_to_json(sheet, { raw, defval: "" })[0].value;
}
const sorted = (key, value) =>
  value?.constructor === Object ? Object.fromEntries(Object.entries(value).sort()) : value;

const cases = [];
const add = (type, means, ...stored) => cases.push(...stored.map((value) => ({ type, value, means })));

for (let round = 0; round < 200; round++) {
  const whole = below(2e9) - 1e9;
  add("int", whole, whole, String(whole), whole.toFixed(2), whole.toExponential(), fromCsv(whole, false));
  add("int", undefined, whole + 0.5, String(whole + 0.5), (1e6 + below(1e6)).toLocaleString("es"));
  add("string", String(whole), whole, fromCsv(String(whole), true));

  const big = 2n ** 62n + BigInt(below(2e9)) * 2n + 1n;
  add("long", { digits: String(big) }, String(big), fromPostgres("int8", String(big)));
  add("double", undefined, String(big));
  add("int", undefined, String(big));

  const real = (random() - 0.5) * 10 ** (below(60) - 30);
  add("double", real, real, String(real), real.toExponential(), real.toPrecision(17), fromCsv(real, false));
  const price = (below(1e7) / 100).toFixed(2);
  add("double", Number(price), price, fromPostgres("numeric", price), fromCsv(price, true));
  add("decimal(9,2)", price, price, Number(price), ` ${price}`);
  add("double", undefined, price.replace(".", ","), `${price} €`);

  const at = new Date((below(4e9) - 1e9) * 1000 + below(1000));
  const exact = at.toISOString().replace("Z", "000").replace(".000000", "");
  const printed = at.toISOString().replace("T", " ").replace("Z", "+00");
  add("timestamp", exact, at, fromCsv(at, true), fromCsv(at, false), printed);
  add("timestamptz", `${exact}+00:00`, at, fromPostgres("timestamptz", printed));
  add("timestamptz", undefined, exact, at.getTime());
  add("timestamptz", `${exact.slice(0, 19)}+00:00`, String(at), at.toUTCString());

  const day = new Date(Date.UTC(1980 + below(80), below(12), 1 + below(28))).toISOString().slice(0, 10);
  add("date", day, day, new Date(day), new Date(day).toUTCString());
  add("timestamp", `${day}T00:00:00`, day);
  // node-postgres gives midnight in Madrid, which in UTC is the evening before.
  add("date", undefined, fromPostgres("date", day), new Date(day).toLocaleDateString("es"));

  const bytes = Buffer.from(Array.from({ length: below(9) }, () => below(256)));
  const bytea = `\\x${bytes.toString("hex")}`;
  add("binary", bytes.toString("base64"), bytes, bytea, fromPostgres("bytea", bytea));

  const nested = { zone: `ñ"\n${whole}`, legs: [Number(price), null, true, { b: whole, a: [] }] };
  add("object", JSON.stringify(nested, sorted), nested, JSON.stringify(nested, null, 2));
  add("array", JSON.stringify([whole, 2]), fromPostgres("ints", `{${whole},2}`));
  add({ type: "list", element: "long" }, [whole, null], [String(whole), ""], `[${whole},null]`);
}
for (const flag of [true, false]) {
  const text = flag ? "t" : "f";
  add("boolean", flag, String(flag), Number(flag), text, fromPostgres("bool", text), fromSheet(flag, false));
  add("string", String(flag), fromCsv(String(flag), true));
}
for (const type of ["long", "double", "boolean", "date", "timestamp", "uuid", "decimal(9,2)", "array"]) {
  add(type, null, fromCsv(null, false), fromCsv(null, true), fromSheet(null, true), NaN, undefined, new Date("?"));
}
add("string", "", fromCsv("", false));
add("string", "28002", fromSheet(28002, true));
add("double", 0.5, fromSheet(0.5, false));
add("date", undefined, fromSheet(new Date("2026-07-01"), true), fromSheet(new Date("2026-07-01"), false));
add("boolean", undefined, 2, "maybe");
add("long", undefined, "1.000", true, [1]);

for (const { type, value, means } of cases) {
  console.log(JSON.stringify({ type, row: JSON.stringify({ value, extra: 1 }), means }));
}
