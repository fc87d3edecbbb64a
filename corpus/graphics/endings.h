// The `main` of both graphics programs.

static const char *ending = "";
static bool is(const char *name) { return std::string(ending) == name; }

static struct Owner {
    ~Owner() {
        if (is("global")) stop();
        // As any large program's destructors do, this gives a worker time to meet the driver's end.
        usleep(50'000);
    }
} owner;

__attribute__((destructor)) static void at_unload() {
    if (is("elf")) stop();
}

int main(int, char **arguments) {
    protect_if_asked();
    start();
    submit();
    ending = arguments[1];
    if (is("main")) stop();
    static std::atomic<unsigned> rounds;
    auto work = [compiles = is("compiling")] {
        for (start_worker();; rounds++) compiles ? compile_another(getpid() * 1000 + rounds) : submit();
    };
    if (!is("submitting") && !is("compiling")) return 0;
    std::thread(work).detach();
    while (rounds < 3) usleep(1000);
}
