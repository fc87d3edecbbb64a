// RAII over lastcall.h, for C++17. Destructors never throw, and may run in any order, before or
// after shutdown. Only Runtime's constructor and Runtime::add throw: lastcall::Error.
//
// SPDX-License-Identifier: MIT OR Apache-2.0
#ifndef LASTCALL_HPP
#define LASTCALL_HPP

#include <initializer_list>
#include <stdexcept>
#include <type_traits>
#include <utility>

#include "lastcall.h"

namespace lastcall {

struct Error : std::runtime_error {
    explicit Error(lastcall_status code) : runtime_error(lastcall_last_error()), status(code) {}
    lastcall_status status;
};

// Owns an id, and drops it.
class Id {
  public:
    explicit Id(lastcall_id id = 0) noexcept : id_(id) {}
    Id(Id &&other) noexcept : id_(std::exchange(other.id_, 0)) {}
    Id &operator=(Id other) noexcept {
        std::swap(id_, other.id_);
        return *this;
    }
    ~Id() {
        if (id_) lastcall_drop(id_);
    }
    lastcall_id id() const noexcept { return id_; }

  protected:
    lastcall_id id_;
};

// Holds the gate open for its scope. It is false if it was refused.
template <class T = void *> class [[nodiscard]] Pass {
  public:
    explicit Pass(lastcall_id id) noexcept : id_(id), status_(lastcall_enter(id, &handle_)) {}
    Pass(const Pass &) = delete;
    Pass &operator=(const Pass &) = delete;
    ~Pass() {
        if (*this) lastcall_leave(id_);
    }
    explicit operator bool() const noexcept { return status_ == LASTCALL_OK; }
    lastcall_status status() const noexcept { return status_; }
    // The object's handle, which is valid while this pass lives.
    T get() const noexcept { return static_cast<T>(handle_); }

  private:
    lastcall_id id_;
    void *handle_ = nullptr;
    lastcall_status status_;
};

class Report : public Id {
  public:
    Report(lastcall_status (*teardown)(lastcall_id, lastcall_id *), lastcall_id of) noexcept {
        status_ = teardown(of, &id_);
        summary_.size = sizeof summary_;
        summary_.text = summary_.json = "";
        if (id_) lastcall_read_report(id_, &summary_);
    }
    lastcall_status status() const noexcept { return status_; }
    bool is_clean() const noexcept { return status_ == LASTCALL_OK; }
    const lastcall_summary *operator->() const noexcept { return &summary_; }

  private:
    lastcall_status status_;
    lastcall_summary summary_{};
};

// A driver's object, whose handle is the pointer type T.
template <class T> class Object : public Id {
  public:
    Object() noexcept = default;
    explicit Object(lastcall_id id) noexcept : Id(id) {}
    Pass<T> enter() const noexcept { return Pass<T>(id_); }
    Report release_subtree() const noexcept { return Report(lastcall_release_subtree, id_); }
    // The handle, which is now the caller's to release, or null if that was refused.
    [[nodiscard]] T disown() noexcept {
        void *handle = nullptr;
        if (lastcall_disown(id_, &handle) == LASTCALL_OK) id_ = 0;
        return static_cast<T>(handle);
    }
};

class Runtime : public Id {
  public:
    explicit Runtime(const lastcall_settings *settings = nullptr) {
        if (lastcall_status status = lastcall_create(settings, &id_)) throw Error(status);
    }
    Pass<> enter() const noexcept { return Pass<>(id_); }
    void poll() const noexcept { lastcall_poll(id_); }
    Report shutdown() const noexcept { return Report(lastcall_shutdown, id_); }

    // Hands an object over: add<clReleaseCommandQueue, clFinish>(queue, "queue", {context.id()}).
    // If this throws, the object is still the caller's.
    template <auto Release, auto Drain = nullptr, class T>
    [[nodiscard]] Object<T *> add(T *handle, const char *label = nullptr,
                                  std::initializer_list<lastcall_id> parents = {},
                                  const char *file = __builtin_FILE(),
                                  uint32_t line = __builtin_LINE()) const {
        lastcall_object object{};
        object.size = sizeof object;
        object.handle = handle;
        object.release = call<Release, T>;
        if constexpr (!std::is_null_pointer_v<decltype(Drain)>) object.drain = call<Drain, T>;
        object.parents = parents.begin();
        object.parent_count = parents.size();
        object.label = label;
        object.file = file;
        object.line = line;
        lastcall_id id;
        if (lastcall_status status = lastcall_register(id_, &object, &id)) throw Error(status);
        return Object<T *>(id);
    }

  private:
    // An exception must not reach the library, so it counts as the result -1.
    template <auto Function, class T> static int32_t call(void *handle) noexcept try {
        if constexpr (std::is_void_v<std::invoke_result_t<decltype(Function), T *>>) {
            Function(static_cast<T *>(handle));
            return 0;
        } else {
            return static_cast<int32_t>(Function(static_cast<T *>(handle)));
        }
    } catch (...) {
        return -1;
    }
};

}  // namespace lastcall

#endif
