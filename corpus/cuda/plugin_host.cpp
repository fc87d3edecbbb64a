// A host with no CUDA of its own keeps a session in a global, which outlives the plugin's runtime.
#include "protect.h"

static void *plugin;
static void call(const char *name) { reinterpret_cast<void (*)()>(dlsym(plugin, name))(); }

static struct Session {
    ~Session() {
        if (plugin) call("close_session"), dlclose(plugin);
    }
} session;

int main() {
    protect_if_asked();
    if (!(plugin = dlopen("./plugin.so", RTLD_NOW))) return puts(dlerror());
    call("open_session");
}
