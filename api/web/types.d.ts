// What the modules share. The API's own shapes are in ../openapi.json.

declare class Chart {
  constructor(canvas: HTMLCanvasElement, configuration: object);
  static instances: Record<string, Chart>;
  canvas: HTMLCanvasElement;
  destroy(): void;
}

type Child = Node | string | false | null | undefined | Child[];
type Cell = string | number | boolean | null | undefined;
/** A view gets the rest of its URL, and a signal that is aborted when the user leaves it. */
type View = (parts: string[], signal: AbortSignal) => Promise<Child>;
type Options = Record<string, unknown>;

interface Schema {
  $ref?: string;
  type?: string | string[];
  description?: string;
  default?: unknown;
  const?: unknown;
  enum?: unknown[];
  minimum?: number;
  maximum?: number;
  items?: Schema;
  allOf?: Schema[];
  oneOf?: Schema[];
  properties?: Record<string, Schema>;
  "x-job-types"?: string[];
}

interface Described {
  $ref?: string;
  description?: string;
  content?: Record<string, { schema?: Schema }>;
}

interface Parameter extends Described {
  name: string;
  in: string;
  required?: boolean;
  schema: Schema;
}

interface Operation {
  summary: string;
  description?: string;
  parameters?: Parameter[];
  requestBody?: Described;
  responses: Record<string, Described>;
}

interface OpenApi {
  info: { description: string; version: string };
  paths: Record<string, Record<string, Operation> & { parameters?: Parameter[] }>;
  components: { schemas: Record<string, Schema> };
}

interface Stored {
  name: string;
  sha256: string;
  bytes: number;
  created_at: number;
  files: { path: string; bytes: number; sha256: string }[];
  family?: string;
  adapter?: { rank: number };
  rows?: number;
}

interface Verdict {
  gate: string;
  limit: number;
  value: number | null;
  count?: number | null;
  domain?: string;
  task?: string;
  /** null if the evaluation failed first. */
  passed: boolean | null;
}

interface Artifact extends Stored {
  job: string;
  format: string;
  runtimes: string[];
  bits_per_weight: number;
  inputs: { checkpoint: { name: string; sha256: string }; adapter?: { sha256: string } };
  request: { method: string; scheme: string; checkpoint: string; adapter?: string };
  gates?: Verdict[];
}

interface Plan extends Options {
  type: string;
  warnings: string[];
  estimate: {
    seconds: number;
    host_bytes: number;
    device_bytes: number;
    artifact_bytes: number;
  } | null;
}

interface Job extends Plan {
  id: string;
  state: string;
  revision: number;
  created_at: number;
  started_at: number | null;
  finished_at: number | null;
  name?: string;
  checkpoint?: string;
  adapter?: string;
  family?: string;
  corpus?: string;
  model?: string;
  source?: string;
  method?: string;
  scheme?: string;
  artifact?: string | null;
  submitted?: Options;
  evaluation?: false | { window: number; steps: number; block_length?: number; policy: string };
  progress: {
    reason?: string;
    stage: string;
    done: number;
    total: number;
    seconds_left: number | null;
    diagnostics_revision?: number;
  } | null;
  error: { code: string; detail: string } | null;
  result: {
    name?: string;
    left_out?: string[];
    bits_per_weight?: number;
    gates?: Verdict[];
    outputs?: { text: string }[];
  } | null;
}

interface Decoded {
  text: string[];
  step: number[];
  lag: number[];
  probability: number[];
}

interface Flip {
  prompt: number;
  step: number;
  position: number;
  teacher_text: string;
  quantized_text: string;
  teacher_probability: number;
  quantized_probability: number;
  quantized_probability_of_teacher: number;
}

/** Its figures are null where the output was not finite. */
interface Domain {
  name: string;
  tokens: number;
  kl: number | null;
  kl_interval: (number | null)[];
  reference_kl?: number | null;
}

interface StoredModule {
  name: string;
  /** null for the embedding and the head. */
  layer: number | null;
  type: string;
  group_size?: number;
  bits_per_weight: number;
  bytes: number;
  byte_share: number;
  error_share?: number | null;
}

interface Task {
  name: string;
  answers: number;
  teacher: number;
  quantized: number;
  drop_interval: number[];
}

interface Diagnostics {
  tensors?: {
    error_from?: "prices" | "layers";
    predicted_kl?: number | null;
    types: { type: string; byte_share: number }[];
    modules: StoredModule[];
  };
  domains?: Domain[];
  flips?: { mean: number; commit_kl: number; per_sequence: number[] };
  perplexity?: { teacher: number; quantized: number; kl: number; kl_per_sample: number[] };
  accuracy?: { teacher: number; quantized: number };
  tasks?: { teacher: number; quantized: number; corpora: Task[] };
  tokens_per_step?: { teacher: number; quantized: number };
  reference?: Diagnostics;
  stability_lag?: { lag: number[]; teacher: number[]; quantized?: number[] };
  mse_prob?: { unit?: string; step: number[]; mean: number[]; first_flip: (number | null)[] };
  prior?: { weights: number[]; frontier: number[]; reliability: number[] };
  layers?: {
    layer: number;
    error?: number;
    own_error?: number;
    loss?: { start: number; curve: number[] };
  }[];
  experts?: { layer: number; tokens: number[]; routing_divergence?: number }[];
  trajectories?: { prompt: string; teacher: Decoded; quantized: Decoded }[];
  flip_details?: Flip[];
  gates?: Verdict[];
}

interface Compared {
  artifact: string;
  job: string;
  bytes: number;
  bits_per_weight: number;
  measures: Record<
    string,
    { value: number; difference: number; interval: number[]; within_noise: boolean }
  >;
}

interface Series {
  name: string;
  points: [number, number | null | undefined][];
  kind?: "line" | "dashed" | "bars" | "dots";
  colour?: string;
}

interface Axis {
  label: string;
  log?: boolean;
  whole?: boolean;
  /** It need not reach 0. */
  free?: boolean;
}

interface Plot {
  title: string;
  reading: string;
  x: Axis;
  y: Axis;
  series: Series[];
  legend?: boolean;
}
