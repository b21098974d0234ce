/* Prints a sentence's embedding, from the ids of its tokens: ./embed minilm.weights 101 7592 102 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "minilm.h"

enum { WIDTH = 384, MOST_TOKENS = 512 };

int main(int argc, char **argv) {
    static int64_t ids[MOST_TOKENS], mask[MOST_TOKENS], types[MOST_TOKENS];
    static float states[MOST_TOKENS][WIDTH], sum[WIDTH];
    int tokens = argc - 2;
    if (tokens < 1 || tokens > MOST_TOKENS) {
        fprintf(stderr, "usage: %s WEIGHTS ID...\n", argv[0]);
        return 2;
    }
    for (int t = 0; t < tokens; t++) ids[t] = atoll(argv[t + 2]), mask[t] = 1;

    fusetune_minilm_weights *weights;
    int status = fusetune_minilm_open(&weights, argv[1], 0);
    if (!status) status = fusetune_minilm_run(weights, ids, mask, types, states[0], tokens, 0);
    fusetune_minilm_close(weights);
    if (status) {
        fprintf(stderr, "%s\n", fusetune_minilm_message(status));
        return 1;
    }

    float squares = 0;
    for (int i = 0; i < WIDTH; i++) {
        for (int t = 0; t < tokens; t++) sum[i] += states[t][i];
        squares += sum[i] * sum[i];
    }
    for (int i = 0; i < WIDTH; i++) printf("%.6f\n", sum[i] / sqrtf(squares));
    return 0;
}
