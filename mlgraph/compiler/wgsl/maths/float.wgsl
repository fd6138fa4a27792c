// Bits, comparisons and arithmetic of f32.
//
// A compiler may assume that no float is NaN or infinite, and may regroup any sum or product. So special values are
// recognised and chosen as integers, and an order of operations that matters is held by a fence. Conditions are
// joined with & and |, which do not branch.

const F32_SIGN = 0x80000000u;
const F32_NAN = 0x7fc00000u;
const F32_INFINITY = 0x7f800000u;
const F32_ONE = 0x3f800000u;
const F32_LEAST_NORMAL = 0x00800000u;
const F32_FRACTION = 0x007fffffu;

// WGSL rejects a constant expression that overflows or is not finite. A call is never one.
fn f32_at_run_time(x: f32) -> f32 {
    return x;
}

// Every passage between a float and its bits is through these two, which `variants/fast_maths.wgsl` replaces.
fn f32_from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn f32_bits(x: f32) -> u32 {
    return bitcast<u32>(x);
}

// x. Under fast maths, nothing that is known of it is known of the result.
fn f32_hidden(x: f32) -> f32 {
    return x;
}

fn f32_abs_bits(x: f32) -> u32 {
    return f32_bits(x) & ~F32_SIGN;
}

// The 24-bit integer that a normal number is a power of two times.
fn f32_significand(x: f32) -> u32 {
    return (f32_bits(x) & F32_FRACTION) | F32_LEAST_NORMAL;
}

// The bits of |x| as they would be if exponents had no lower limit. They are negative for most subnormals.
fn f32_normalised(x: f32) -> i32 {
    let size = i32(f32_abs_bits(x));
    return select(size, i32(f32_bits(f32(size))) - (149 << 23u), size < i32(F32_LEAST_NORMAL));
}

// x, negated if the sign bit of `sign_of` is set.
fn f32_flip_sign(x: f32, sign_of: f32) -> f32 {
    return f32_from_bits(f32_bits(x) ^ (f32_bits(sign_of) & F32_SIGN));
}

// x, or the special value with these bits if the condition holds.
fn f32_unless(x: f32, condition: bool, bits: u32) -> f32 {
    return f32_from_bits(select(f32_bits(x), bits, condition));
}

// x, in one instruction that no sum can be regrouped across. Only for x below the largest float.
fn f32_fence(x: f32) -> f32 {
    return min(x, 0x1.fffffcp127f);
}

// The leading 12 bits, so that the product of two heads is exact.
fn f32_head(x: f32) -> f32 {
    return f32_from_bits(f32_bits(x) & 0xfffff000u);
}

fn f32_is_nan(x: f32) -> bool {
    return f32_abs_bits(x) > F32_INFINITY;
}

fn f32_is_infinite(x: f32) -> bool {
    return f32_abs_bits(x) == F32_INFINITY;
}

fn f32_is_finite(x: f32) -> bool {
    return f32_abs_bits(x) < F32_INFINITY;
}

fn f32_either_nan(a: f32, b: f32) -> bool {
    return max(f32_abs_bits(a), f32_abs_bits(b)) > F32_INFINITY;
}

// An integer that is ordered as x is, and the same for both zeros.
fn f32_rank(x: f32) -> i32 {
    let size = i32(f32_abs_bits(x));
    return select(size, -size, i32(f32_bits(x)) < 0);
}

fn f32_equal(a: f32, b: f32) -> bool {
    return (f32_rank(a) == f32_rank(b)) & !f32_is_nan(b);
}

fn f32_not_equal(a: f32, b: f32) -> bool {
    return !f32_equal(a, b);
}

fn f32_lesser(a: f32, b: f32) -> bool {
    return (f32_rank(a) < f32_rank(b)) & !f32_either_nan(a, b);
}

fn f32_lesser_or_equal(a: f32, b: f32) -> bool {
    return (f32_rank(a) <= f32_rank(b)) & !f32_either_nan(a, b);
}

fn f32_max(a: f32, b: f32) -> f32 {
    return f32_unless(max(a, b), f32_either_nan(a, b), F32_NAN);
}

fn f32_min(a: f32, b: f32) -> f32 {
    return f32_unless(min(a, b), f32_either_nan(a, b), F32_NAN);
}

// As signed integers, the floats from -0 to -infinity come before all others, NaNs included.
fn f32_relu(x: f32) -> f32 {
    return f32_unless(x, i32(f32_bits(x)) <= -0x800000, 0u);
}

fn f32_sign(x: f32) -> f32 {
    return f32_unless(f32(sign(f32_rank(x))), f32_is_nan(x), F32_NAN);
}

// In this and the next, a or b is zero.
fn f32_mul_with_zero(a: f32, b: f32) -> f32 {
    let zero = (f32_bits(a) ^ f32_bits(b)) & F32_SIGN;
    return f32_from_bits(select(F32_NAN, zero, f32_is_finite(a) & f32_is_finite(b)));
}

fn f32_div_with_zero(a: f32, b: f32) -> f32 {
    let size = select(0u, F32_INFINITY, f32_abs_bits(b) == 0u);
    let quotient = size | ((f32_bits(a) ^ f32_bits(b)) & F32_SIGN);
    return f32_from_bits(select(quotient, F32_NAN, f32_either_nan(a, b) | f32_equal(a, b)));
}

// GPUs multiply by an approximate reciprocal, which underflows for a huge divisor. One Newton step then rounds the
// quotient correctly. The step is kept only if it shrinks the residual, which rules it out for special values and
// where fma rounds twice. (There a dividend that is a power of two can show a false residual of zero.)
fn f32_div(dividend: f32, divisor: f32) -> f32 {
    let scale = select(1.0, 0.25, abs(divisor) > 0x1p126f);
    let a = dividend * scale;
    let b = divisor * scale;
    let rough = a / b;
    let residual = fma(-rough, b, a);
    let refined = fma(residual, 1.0 / b, rough);
    let left = f32_abs_bits(fma(-refined, b, a));
    let trusted = (left | (f32_bits(a) & F32_FRACTION)) != 0u;
    return select(rough, refined, trusted & (left < f32_abs_bits(residual)));
}

// One Newton step, as in f32_div. The built-in may be x times its inverse root, which is NaN at infinity.
fn f32_sqrt(x: f32) -> f32 {
    let rough = sqrt(x);
    let residual = fma(-rough, rough, x);
    let refined = fma(residual, 0.5 / rough, rough);
    let root = select(rough, refined, f32_abs_bits(fma(-refined, refined, x)) < f32_abs_bits(residual));
    let is_negative = f32_bits(x) >= (F32_SIGN | F32_LEAST_NORMAL);
    return f32_unless(f32_unless(root, f32_is_infinite(x), F32_INFINITY), is_negative, F32_NAN);
}

// a * b mod m, for a, b < m < 2^24. The quotient is off by less than 16, so 32 bits hold what is left.
fn u32_mul_mod(a: u32, b: u32, m: u32) -> u32 {
    let quotient = u32(f32(a) * f32(b) / f32(m));
    return (a * b - (quotient - 16u) * m) % m;
}

// Exact: the significand of a, times two to the difference of exponents, modulo the significand of b.
fn f32_rem(a: f32, b: f32) -> f32 {
    let size = f32_abs_bits(b);
    if !f32_is_finite(a) | f32_is_nan(b) | (size == 0u) {
        return f32_from_bits(F32_NAN);
    }
    if f32_abs_bits(a) < size {
        return a;
    }
    if size < F32_LEAST_NORMAL {
        return 0.0; // as the result is subnormal too
    }
    let m = f32_significand(b);
    let gap = (f32_abs_bits(a) >> 23u) - (size >> 23u);
    var left = (f32_significand(a) << (gap & 7u)) % m;
    if gap > 7u {
        var power = (1u << (gap >> 3u)) % m;
        power = u32_mul_mod(power, power, m);
        power = u32_mul_mod(power, power, m);
        power = u32_mul_mod(power, power, m);
        left = u32_mul_mod(left, power, m);
    }
    return f32_flip_sign(f32_scale(f32(left), i32(size >> 23u) - 150), a);
}

// x * 2^n for finite x >= 0. It overflows to infinity and underflows to zero.
fn f32_scale(x: f32, n: i32) -> f32 {
    let bits = f32_bits(x);
    let exponent = i32(bits >> 23u) + n;
    let scaled = select(bits + (u32(n) << 23u), F32_INFINITY, exponent > 254);
    return f32_from_bits(select(scaled, 0u, (exponent < 1) | (bits == 0u)));
}
