// A fully connected layer from C: its weights are packed once, and its batch is given in each call.
#include <kiln/kiln.h>
#include <stdio.h>
#include <stdlib.h>

static void check(kiln_status status) {
  if (status == KILN_OK) return;
  fprintf(stderr, "%s\n", kiln_last_error());
  exit(1);
}

int main(void) {
  const float x[2][3] = {{1, 2, 3}, {4, 5, 6}};
  const float w[3][2] = {{1, -1}, {10, 0}, {100, 0}};
  float y[2][2];

  const kiln_options on_cpu = {.device = KILN_CPU};
  const kiln_post_op relu = {.kind = KILN_POST_ELTWISE, .eltwise = {.function = KILN_RELU}};
  const kiln_product layer = {.src = {.rank = 2, .dims = {KILN_RUN_TIME, 3}},
                              .weights = {.rank = 2, .dims = {3, 2}, .tag = "any"},
                              .dst = {.rank = 2, .dims = {KILN_RUN_TIME, 2}},
                              .post_ops = {1, &relu}};
  kiln_plan* plan;
  check(kiln_plan_matmul(&layer, &on_cpu, &plan));

  kiln_reorder packing = {.src = {.rank = 2, .dims = {3, 2}}};
  check(kiln_get_tensor(plan, "weights", &packing.dst));
  int64_t bytes;
  check(kiln_tensor_bytes(&packing.dst, &bytes));
  void* packed = malloc(bytes);
  kiln_plan* pack;
  check(kiln_plan_reorder(&packing, &on_cpu, &pack));
  const kiln_arguments to_pack = {.src = w, .dst = packed};
  check(kiln_run(pack, &to_pack));
  kiln_destroy(pack);

  const int64_t batch[] = {2, 3};
  const kiln_arguments call = {.src = x, .weights = packed, .dst = y, .src_dims = batch};
  check(kiln_run(plan, &call));
  kiln_destroy(plan);
  free(packed);

  printf("%g %g\n%g %g\n", y[0][0], y[0][1], y[1][0], y[1][1]);
  return y[0][0] == 321 && y[0][1] == 0 && y[1][0] == 654 && y[1][1] == 0 ? 0 : 1;
}
