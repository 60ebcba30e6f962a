// The API's types, which `make lint-ui` generates from its OpenAPI document.

type Api = import("../../../.venv/node/api").components["schemas"];
type Routes = import("../../../.venv/node/api").paths;

type Json<T> = T extends { content: { "application/json": infer Body } } ? Body : null;
type Operation<R extends keyof Routes, M> = Routes[R][M & keyof Routes[R]];

type Answer<R extends keyof Routes, M> =
  Operation<R, M> extends { responses: infer By } ? Json<By[keyof By & (200 | 201 | 204)]> : never;
type Sent<R extends keyof Routes, M> =
  Operation<R, M> extends { requestBody: infer Body } ? Json<Body> : never;
