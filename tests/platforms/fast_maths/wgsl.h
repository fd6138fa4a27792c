// WGSL's types and built-in functions in C++, as far as our shaders use them.

using u32_t = unsigned;
using i32_t = int;
using f32_t = float;
using bool_t = bool;
template <class T, int N> using Vector = T __attribute__((ext_vector_type(N)));

// In dispatch.cpp.
extern "C" void workgroupBarrier();
extern "C" void report_outside();
inline void storageBarrier() { workgroupBarrier(); }

inline u32_t checked(u32_t i, u32_t length) { return i < length ? i : (report_outside(), 0); }

template <class T, int N> struct Array {
    T items[N];
    T &operator[](u32_t i) { return items[checked(i, N)]; }
};
template <class T, class... Rest> Array<T, 1 + sizeof...(Rest)> array(T first, Rest... rest) { return {first, rest...}; }

template <class T> struct Storage {
    T *items;
    u32_t nbytes;
    T &operator[](u32_t i) { return items[checked(i, nbytes / sizeof(T))]; }
};

template <class T> T workgroupUniformLoad(T *place) {
    workgroupBarrier();
    T value = *place;
    workgroupBarrier();
    return value;
}

// Conversions

template <class T, class S> T bitcast(S x) { return __builtin_bit_cast(T, x); }
template <class S = int> f32_t f32(S x = 0) { return x; }
template <class S = int> u32_t u32(S x = 0) { return x; }
template <class S = int> i32_t i32(S x = 0) { return x; }
inline u32_t u32(f32_t x) { return __builtin_fminf(__builtin_fmaxf(x, 0), 0x1.fffffep31f); }
inline i32_t i32(f32_t x) { return __builtin_fminf(__builtin_fmaxf(x, -0x1p31f), 0x1.fffffep30f); }

template <class T> constexpr int lanes_of = sizeof(T) <= 4 ? 1 : sizeof(T) / 4;
template <class T> auto lane(T x, int k) {
    if constexpr (lanes_of<T> == 1) return x;
    else return +x[k];
}

#define VECTOR(N, LETTER, SCALAR)                                                       \
    using vec##N##LETTER##_t = Vector<SCALAR##_t, N>;                                   \
    template <class... Parts> vec##N##LETTER##_t vec##N##LETTER(Parts... parts) {       \
        vec##N##LETTER##_t made = {};                                                   \
        int filled = 0;                                                                 \
        ([&] { for (int k = 0; k < lanes_of<Parts>; k++) made[filled++] = SCALAR(lane(parts, k)); }(), ...); \
        return filled == 1 ? vec##N##LETTER##_t(made.x) : made;                         \
    }
#define VECTORS(N) VECTOR(N, f, f32) VECTOR(N, u, u32) VECTOR(N, i, i32)
VECTORS(2) VECTORS(3) VECTORS(4)

inline vec2f_t unpack2x16float(u32_t word) {
    return __builtin_convertvector(bitcast<Vector<_Float16, 2>>(word), vec2f_t);
}

// Functions

template <class A, class B, class C> auto select(A no, B yes, C condition) { return condition ? yes : no; }

template <class A, class B> auto min(A a, B b) { return __builtin_elementwise_min(decltype(a + b)(a), decltype(a + b)(b)); }
template <class A, class B> auto max(A a, B b) { return __builtin_elementwise_max(decltype(a + b)(a), decltype(a + b)(b)); }
template <class T, class A, class B> T clamp(T x, A low, B high) { return min(max(x, low), high); }
template <class T> T abs(T x) { return __builtin_elementwise_abs(x); }
template <class T> T floor(T x) { return __builtin_elementwise_floor(x); }
template <class T> T ceil(T x) { return __builtin_elementwise_ceil(x); }
template <class T> T round(T x) { return __builtin_elementwise_rint(x); }
template <class T> T sqrt(T x) { return __builtin_elementwise_sqrt(x); }
template <class T> T exp2(T x) { return __builtin_elementwise_exp2(x); }
template <class T> T fma(T a, T b, T c) { return __builtin_elementwise_fma(a, b, c); }

// Only one thread runs at a time.
template <class T> T atomicLoad(T *place) { return *place; }
template <class T> void atomicStore(T *place, T value) { *place = value; }
template <class T> void atomicMax(T *place, T value) { *place = max(*place, value); }

inline i32_t sign(i32_t x) { return (x > 0) - (x < 0); }
inline u32_t countLeadingZeros(u32_t x) { return x ? __builtin_clz(x) : 32; }
inline u32_t firstLeadingBit(u32_t x) { return 31 - countLeadingZeros(x); }
template <class T> bool all(T x) { return __builtin_reduce_and(x); }
template <class T> bool any(T x) { return __builtin_reduce_or(x); }

template <class T> auto dot(T a, T b) {
    auto sum = a[0] * b[0];
    for (int k = 1; k < lanes_of<T>; k++) sum += a[k] * b[k];
    return sum;
}

template <class Byte> vec4i_t bytes_of(u32_t word) {
    return __builtin_convertvector(bitcast<Vector<Byte, 4>>(word), vec4i_t);
}
inline i32_t dot4I8Packed(u32_t a, u32_t b) { return dot(bytes_of<signed char>(a), bytes_of<signed char>(b)); }
inline u32_t dot4U8Packed(u32_t a, u32_t b) { return dot(bytes_of<unsigned char>(a), bytes_of<unsigned char>(b)); }
