// Acts out the program that `seeds.py` has planned. Each argument is KEY=VALUE, where a key is a
// setting, `worker`, or the name of a slot of `part.h`. DEVICE names the header of the API to use.
#include <err.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <iostream>
#include <map>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#define TRY(call) \
    if (int failure = (call)) return failure

#include DEVICE
#include "protect.h"

#define PART main
#include "part.h"

using Arm = void(Perform, Moment);
extern "C" Arm arm_before;
extern "C" Arm arm_after;

struct Worker {
    std::string plan;
    Job job{};
    std::thread thread;
    std::atomic<bool> has_worked{false}, has_ended{false};
};

// It is never destroyed, so only what the plan asks for happens at exit.
static struct Stage {
    std::map<std::string, std::string> plan;
    std::map<std::string, Job> jobs;
    std::vector<Worker *> workers;
    std::vector<Arm *> parts{arm_main, arm_before, arm_after};
    std::mutex lock;
    std::atomic<bool> is_stopping{false}, has_called_back{false};
    // A static of the program's, in a form whose use after its end always crashes.
    volatile int *table = static_cast<int *>(mmap(nullptr, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    void *plugin = nullptr;
    int status = 0;
} &stage = *new Stage;

static std::string setting(const std::string &key) {
    auto found = stage.plan.find(key);
    return found == stage.plan.end() ? "" : found->second;
}

// Values are words with commas between them.
static bool has(const std::string &value, const char *word) {
    return ("," + value + ",").find("," + std::string(word) + ",") != std::string::npos;
}

static void must(int error, const std::string &what) {
    if (!error) return;
    dprintf(STDERR_FILENO, "%s: error %d\n", what.c_str(), error);
    abort();
}

static int step(Job &job) {
    int value = -1;
    TRY(launch(job, 0));
    TRY(read_counter(job, value));
    return value != ++job.expected;
}

static int use_device(const std::string &plan, Job &job) {
    static std::atomic<unsigned> builds;
    if (has(plan, "step")) return step(job);
    if (has(plan, "allocate")) return allocate(job);
    if (has(plan, "build")) return build(job, getpid() * 1000 + builds++);
    return has(plan, "release") || has(plan, "stale") ? release(job) : 0;
}

// Python's daemon threads call this too.
extern "C" int work_once(int index) {
    Worker &worker = *stage.workers[index];
    std::unique_lock<std::mutex> lock(stage.lock, std::defer_lock);
    if (has(worker.plan, "mutex")) lock.lock();
    if (has(worker.plan, "stdio")) flockfile(stdout);
    int error = use_device(worker.plan, worker.job);
    if (has(worker.plan, "stdio")) funlockfile(stdout);
    if (has(worker.plan, "strict")) must(error, "a worker");
    worker.has_worked = true;
    return error;
}

// As a binding does, it calls back into Python while it holds a lock.
extern "C" void report_progress(void (*progress)()) {
    std::unique_lock<std::mutex> lock(stage.lock, std::try_to_lock);
    progress();
}

static void work(int index) {
    Worker &worker = *stage.workers[index];
    while (!stage.is_stopping || has(worker.plan, "abandoned")) {
        if (work_once(index) && has(worker.plan, "stops")) break;
        if (has(worker.plan, "table")) (void)*stage.table;
        usleep(300);
    }
    worker.has_ended = true;
}

static void stop_workers() {
    stage.is_stopping = true;
    for (Worker *worker : stage.workers) {
        if (has(worker->plan, "joined")) worker->thread.join();
        while (has(worker->plan, "polled") && !worker->has_ended) usleep(500);
    }
}

static void run_child(const std::string &plan) {
    if (has(plan, "shell")) must(system("exit 0"), "a shell");
    if (!has(plan, "fork")) return;
    pid_t child = fork();
    if (child == 0) _exit(0);
    waitpid(child, nullptr, 0);
}

static void perform(const char *slot) {
    std::string plan = setting(slot);
    if (plan.empty()) return;
    int error = use_device(plan, stage.jobs.at(slot));
    if (has(plan, "strict")) must(error, slot);
    if (has(plan, "sleep")) usleep(150'000);
    if (has(plan, "stop")) stop_workers();
    if (has(plan, "lock")) stage.lock.lock(), stage.lock.unlock();
    if (has(plan, "drop-table")) mprotect(const_cast<int *>(stage.table), 4096, PROT_NONE), usleep(20'000);
    if (has(plan, "close")) dlclose(stage.plugin);
    while (has(plan, "await") && !stage.has_called_back) usleep(500);
    run_child(plan);

    if (has(plan, "printf")) printf("printf %s\n", slot);
    if (has(plan, "cout")) std::cout << "cout " << slot << '\n';
    if (has(plan, "write")) dprintf(STDOUT_FILENO, "write %s\n", slot);
}

static void arm_all(Moment moment) {
    for (Arm *arm : stage.parts) arm(perform, moment);
}

static void open_plugin() {
    must(!(stage.plugin = dlopen("./libplugin.so", RTLD_NOW)), "the plugin");
    stage.parts.push_back(reinterpret_cast<Arm *>(dlsym(stage.plugin, "arm_plugin")));
}

static void protect_if(const char *moment) {
    if (!has(setting("protect"), moment)) return;
    if (has(setting("protect"), "thread")) std::thread(protect_if_asked).join();
    else protect_if_asked();
}

static Job &new_job() {
    Job &job = *new Job{};
    must(make(job), "a job");
    return job;
}

static void start() {
    if (has(setting("streams"), "unsynced")) std::ios::sync_with_stdio(false);
    protect_if("first");
    if (has(setting("plugin"), "first")) open_plugin();
    arm_all(BEFORE_THE_DRIVER);
    must(open_device(), "the device");
    for (auto &[key, plan] : stage.plan) {
        if (key.find('.') == std::string::npos) continue;
        Job &job = stage.jobs[key] = new_job();
        if (!has(setting("kernel"), "cold")) must(step(job), key);
        if (has(plan, "stale")) must(release(job), key);
    }
    if (has(setting("plugin"), "late")) open_plugin();
    arm_all(AFTER_THE_DRIVER);
    for (Worker *worker : stage.workers) worker->job = new_job();
    for (size_t index = 0; index < stage.workers.size(); index++) {
        Worker &worker = *stage.workers[index];
        if (has(worker.plan, "daemon")) continue;
        worker.thread = std::thread(work, index);
        while (!worker.has_worked) usleep(500);
    }
    run_child(setting("child"));
    protect_if("late");
    printf("printf main\n");
    std::cout << "cout main\n";
}

static void leave_work_behind() {
    if (setting("turns").empty()) return;
    Job &job = new_job();
    must(launch(job, std::stoul(setting("turns"))), "the last launch");
    auto callback = [] {
        if (has(setting("callback"), "table")) (void)*stage.table;
        stage.has_called_back = true;
    };
    if (!setting("callback").empty()) must(when_done(job, callback), "the callback");
}

static void leave() {
    arm_all(ON_THE_EXITING_THREAD);
    // glibc's own call of `exit` there goes through no symbol table.
    if (has(setting("ending"), "errx")) errx(stage.status, "it is over");
    exit(stage.status);
}

static void end() {
    std::string ending = setting("ending");
    if (has(ending, "return")) return arm_all(ON_THE_EXITING_THREAD);
    if (has(ending, "main")) leave();
    if (has(ending, "quick")) quick_exit(stage.status);
    if (has(ending, "thread")) std::thread(leave).detach();
    if (has(ending, "callback")) must(when_done(new_job(), leave), "the exit");
    if (has(ending, "threads")) {
        for (int count = 0; count < 4; count++) std::thread(exit, stage.status).detach();
    }
    if (has(ending, "signal")) {
        arm_all(ON_THE_EXITING_THREAD);
        signal(SIGINT, [](int) { exit(stage.status); });
        Job &job = new_job();
        int value;
        if (has(ending, "waiting")) must(launch(job, std::stoul(setting("long"))), "the long launch");
        std::thread([main = pthread_self()] { usleep(30'000), pthread_kill(main, SIGINT); }).detach();
        if (has(ending, "waiting")) read_counter(job, value);
    }
    for (;;) pause();
}

// `host.py` calls this.
extern "C" int act(int count, char **arguments) {
    for (char **argument = arguments; argument < arguments + count; argument++) {
        std::string key(*argument, strcspn(*argument, "=")), value = *argument + key.size() + 1;
        if (key == "worker") stage.workers.push_back(new Worker{value});
        else stage.plan[key] = value;
    }
    stage.status = std::stoi(setting("status"));
    start();
    leave_work_behind();
    if (has(setting("device"), "closed")) must(close_device(), "the device's end");
    end();
    return stage.status;
}

int main(int count, char **arguments) { return act(count - 1, arguments + 1); }
