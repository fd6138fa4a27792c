// Runs a shader's workgroups one after another. Each thread in turn runs as far as its next barrier.

#include <ucontext.h>
#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace {

using Thread = void(unsigned workgroup, unsigned thread);
constexpr unsigned MOST_THREADS = 256, STACK_BYTES = 128 << 10;

ucontext_t scheduler, contexts[MOST_THREADS];
char stacks[MOST_THREADS][STACK_BYTES];
Thread *shader;
unsigned workgroup, thread, finished;
bool was_outside;

void start() {
    shader(workgroup, thread);
    finished++;
}

// False if the threads do not all meet the same number of barriers.
bool run_with_barriers(unsigned threads) {
    for (thread = 0; thread < threads; thread++) {
        getcontext(&contexts[thread]);
        contexts[thread].uc_stack = {.ss_sp = stacks[thread], .ss_size = STACK_BYTES};
        contexts[thread].uc_link = &scheduler;
        makecontext(&contexts[thread], start, 0);
    }
    for (finished = 0; !finished;)
        for (thread = 0; thread < threads; thread++) swapcontext(&scheduler, &contexts[thread]);
    return finished == threads;
}

}  // namespace

extern "C" void workgroupBarrier() { swapcontext(&contexts[thread], &scheduler); }

extern "C" void report_outside() { was_outside = true; }

// Gives what went wrong, if anything did.
extern "C" const char *dispatch(Thread *entry, void (*begin)(), unsigned workgroups, unsigned threads, bool has_barriers) {
#ifdef __x86_64__
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);  // subnormals are zero, as on Apple's GPUs
#endif
    bool is_uniform = true;
    shader = entry, was_outside = false;
    for (workgroup = 0; workgroup < workgroups; workgroup++) {
        begin();
        if (has_barriers) is_uniform &= run_with_barriers(threads);
        else for (thread = 0; thread < threads; thread++) shader(workgroup, thread);
    }
#ifdef __x86_64__
    _mm_setcsr(mode);
#endif
    return was_outside ? "an index is outside its array" : is_uniform ? nullptr : "some threads miss a barrier";
}
