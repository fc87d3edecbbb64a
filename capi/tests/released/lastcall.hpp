// RAII over lastcall.h, for C++17. Destructors never throw, and may run in any order, before or
// after shutdown. Only Runtime's constructor, add and add_context throw: lastcall::Error.
//
// SPDX-License-Identifier: MIT OR Apache-2.0
#ifndef LASTCALL_HPP
#define LASTCALL_HPP

#include <cstdint>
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

// As lastcall_protect. A program can go on after any result, so this does not throw.
inline lastcall_status protect() noexcept { return lastcall_protect(); }

namespace detail {

// The C library keeps a handle as a pointer. CUDA's memory and devices are integers.
template <class T> void *to_pointer(T handle) noexcept {
    if constexpr (std::is_pointer_v<T>) {
        return handle;
    } else {
        static_assert(std::is_integral_v<T> || std::is_enum_v<T>, "a handle is a pointer or an integer");
        static_assert(sizeof(T) <= sizeof(void *), "a handle must fit in a pointer");
        return reinterpret_cast<void *>(static_cast<std::uintptr_t>(handle));
    }
}

template <class T> T from_pointer(void *handle) noexcept {
    if constexpr (std::is_pointer_v<T>) {
        return static_cast<T>(handle);
    } else {
        return static_cast<T>(reinterpret_cast<std::uintptr_t>(handle));
    }
}

// Calls a function with the handle, or with nothing if that is what it takes. Null does nothing.
// An exception must not reach the library, so it counts as the result -1.
template <auto Function, class T> int32_t call([[maybe_unused]] void *handle) noexcept try {
    if constexpr (std::is_null_pointer_v<decltype(Function)>) {
        return 0;
    } else {
        auto invoke = [&] {
            if constexpr (std::is_invocable_v<decltype(Function)>) {
                return Function();
            } else {
                return Function(from_pointer<T>(handle));
            }
        };
        if constexpr (std::is_void_v<decltype(invoke())>) {
            return invoke(), 0;
        } else {
            return static_cast<int32_t>(invoke());
        }
    }
} catch (...) {
    return -1;
}

}  // namespace detail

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
    T get() const noexcept { return detail::from_pointer<T>(handle_); }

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

// A driver's object, whose handle has the type T: a pointer or an integer.
template <class T> class Object : public Id {
  public:
    Object() noexcept = default;
    explicit Object(lastcall_id id) noexcept : Id(id) {}
    Pass<T> enter() const noexcept { return Pass<T>(id_); }
    Report release_subtree() const noexcept { return Report(lastcall_release_subtree, id_); }
    // The handle, which is now the caller's to release, or zero if that was refused. For a handle
    // that may itself be zero, id() tells: it is zero after a success.
    [[nodiscard]] T disown() noexcept {
        void *handle = nullptr;
        if (lastcall_disown(id_, &handle) == LASTCALL_OK) id_ = 0;
        return detail::from_pointer<T>(handle);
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
        return insert<Release, Drain>(handle, label, parents, file, line);
    }

    // The same for a handle that is an integer: add<cuMemFree>(address, "weights", {context.id()}).
    template <auto Release, auto Drain = nullptr, class T, class = std::enable_if_t<!std::is_pointer_v<T>>>
    [[nodiscard]] Object<T> add(T handle, const char *label = nullptr,
                                std::initializer_list<lastcall_id> parents = {},
                                const char *file = __builtin_FILE(),
                                uint32_t line = __builtin_LINE()) const {
        return insert<Release, Drain>(handle, label, parents, file, line);
    }

    // Hands over a context or a device. Bind makes it current for its own drain, and for each drain
    // and release of a descendant; Unbind follows. Any but Bind may be null, or take no argument:
    // add_context<cudaSetDevice, nullptr, cudaDeviceSynchronize>(0, "device").
    template <auto Bind, auto Release = nullptr, auto Drain = nullptr, auto Unbind = nullptr, class T>
    [[nodiscard]] Object<T> add_context(T handle, const char *label = nullptr,
                                        std::initializer_list<lastcall_id> parents = {},
                                        const char *file = __builtin_FILE(),
                                        uint32_t line = __builtin_LINE()) const {
        return insert<Release, Drain, Bind, Unbind>(handle, label, parents, file, line);
    }

  private:
    template <auto Release, auto Drain, auto Bind = nullptr, auto Unbind = nullptr, class T>
    Object<T> insert(T handle, const char *label, std::initializer_list<lastcall_id> parents,
                     const char *file, uint32_t line) const {
        lastcall_object object{};
        object.size = sizeof object;
        object.handle = detail::to_pointer(handle);
        object.release = detail::call<Release, T>;
        if constexpr (!std::is_null_pointer_v<decltype(Drain)>) object.drain = detail::call<Drain, T>;
        object.parents = parents.begin();
        object.parent_count = parents.size();
        object.label = label;
        object.file = file;
        object.line = line;
        lastcall_id id;
        lastcall_status status;
        if constexpr (std::is_null_pointer_v<decltype(Bind)>) {
            status = lastcall_register(id_, &object, &id);
        } else {
            status = lastcall_register_context(id_, &object, detail::call<Bind, T>, detail::call<Unbind, T>, &id);
        }
        if (status) throw Error(status);
        return Object<T>(id);
    }
};

}  // namespace lastcall

#endif
