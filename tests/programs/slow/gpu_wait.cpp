/* The host waits for a kernel of 40 ms in each step, on the simulated driver.
 *
 * bottleneck: gpu-wait
 * says: mostly runs kernel attention
 * needs: gpu
 */
#include "../gpu/sim.h"
#undef KEEP
#include "case.h"

KEEP void prepare_batch() { burn(0.005); }

int main() {
    CUcontext context;
    CUstream stream;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    CHECK(cuStreamCreate(&stream, 0));
    for (;; step()) {
        prepare_batch();
        LAUNCH(CURED ? "attention_100us" : "attention_40000us", stream);
        CHECK(cuStreamSynchronize(stream));
    }
}
