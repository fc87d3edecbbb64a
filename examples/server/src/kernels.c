// The decoder's kernels, written once for both backends. Each thread makes one element.
#ifdef __OPENCL_VERSION__
#define KERNEL kernel void
#define FUNCTION
#define GLOBAL global
#define ID get_global_id(0)
#else
#define KERNEL extern "C" __global__ void
#define FUNCTION static __device__
#define GLOBAL
#define ID (blockIdx.x * blockDim.x + threadIdx.x)
#endif

// A half is stored as its bits, so the device needs no arithmetic on halves.
typedef unsigned short Half;
typedef union { unsigned bits; float value; } Float;
// The step that a replay is for.
typedef struct { unsigned token, position; } Step;

// The model has no half that is subnormal or infinite.
FUNCTION float widen(Half bits) {
    Float wide;
    wide.bits = (bits & 0x8000u) << 16 | ((bits & 0x7c00u) ? ((bits & 0x7fffu) << 13) + (112u << 23) : 0);
    return wide.value;
}

FUNCTION Half narrow(float value) {
    Float wide;
    wide.value = value;
    unsigned size = (wide.bits & 0x7fffffffu) + 0x1000u;
    return (wide.bits >> 16 & 0x8000u) | (size < 113u << 23 ? 0 : (size - (112u << 23)) >> 13);
}

// The factor that gives a state a mean square of 1.
FUNCTION float norm(GLOBAL const float *state) {
    float sum = 0;
    for (int i = 0; i < WIDTH; i++) sum += state[i] * state[i];
    return 1 / sqrt(sum / WIDTH + 1e-5f);
}

FUNCTION float row_times(GLOBAL const Half *row, GLOBAL const float *vector, int len) {
    float sum = 0;
    for (int i = 0; i < len; i++) sum += widen(row[i]) * vector[i];
    return sum;
}

KERNEL embed(GLOBAL const Half *tokens, GLOBAL const Half *positions, GLOBAL const Step *step, GLOBAL float *state) {
    state[ID] = widen(tokens[step->token * WIDTH + ID]) + widen(positions[step->position * WIDTH + ID]);
}

// Each row of `history` is one position's query, key and value.
KERNEL remember(GLOBAL const Half *matrix, GLOBAL const float *state, GLOBAL const Step *step, GLOBAL float *history) {
    history[step->position * 3 * WIDTH + ID] = row_times(matrix + ID * WIDTH, state, WIDTH) * norm(state);
}

KERNEL attend(GLOBAL const float *history, GLOBAL const Step *step, GLOBAL float *state) {
    GLOBAL const float *query = history + step->position * 3 * WIDTH;
    float total = 0, sum = 0;
    for (GLOBAL const float *row = history; row <= query; row += 3 * WIDTH) {
        float score = 0;
        for (int i = 0; i < WIDTH; i++) score += query[i] * row[WIDTH + i];
        float weight = exp(score / sqrt((float)WIDTH));
        total += weight;
        sum += weight * row[2 * WIDTH + ID];
    }
    state[ID] += sum / total;
}

KERNEL expand(GLOBAL const Half *matrix, GLOBAL const float *state, GLOBAL float *hidden) {
    float sum = row_times(matrix + ID * WIDTH, state, WIDTH) * norm(state);
    hidden[ID] = sum > 0 ? sum : 0;
}

KERNEL contract(GLOBAL const Half *matrix, GLOBAL const float *hidden, GLOBAL float *state) {
    state[ID] += row_times(matrix + ID * HIDDEN, hidden, HIDDEN);
}

KERNEL finish(GLOBAL const float *state, GLOBAL Half *features) {
    features[ID] = narrow(state[ID] * norm(state));
}

// What cuBLAS does where there is one.
KERNEL score(GLOBAL const Half *tokens, GLOBAL const Half *features, GLOBAL Half *scores) {
    float sum = 0;
    for (int i = 0; i < WIDTH; i++) sum += widen(tokens[ID * WIDTH + i]) * widen(features[i]);
    scores[ID] = narrow(sum);
}
