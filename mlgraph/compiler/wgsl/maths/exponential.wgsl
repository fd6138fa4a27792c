// The exponential, the logarithm, and the activations made of them.

// ln 2 in two parts. The first has 15 bits, so its product with any exponent is exact.
const F32_LN2_HIGH = 0.693145751953125f;
const F32_LN2_LOW = 1.4286068e-6f;

// e^(high + low), for a sum between -88 and 89, as 2^k e^r with 0 <= r < ln 2.
fn f32_exp_of_sum(high: f32, low: f32) -> f32 {
    let k = floor((high + low) * 1.442695);
    let r = fma(k, -F32_LN2_LOW, f32_fence(fma(k, -F32_LN2_HIGH, high)) + low);
    let p = fma(fma(fma(fma(0.0019120505, r, 0.007869288), r, 0.041854367), r, 0.1666321), r, 0.50000226);
    // Adding 2^23 leaves the biased exponent in the low bits. It reads as zero at k = -127, and infinity at 128.
    return fma(fma(p, r, 1.0), r, 1.0) * f32_from_bits(f32_bits(k + 8388735.0) << 23u);
}

fn f32_exp(x: f32) -> f32 {
    return f32_unless(f32_exp_of_sum(clamp(x, -88.0, 89.0), -0.0), f32_is_nan(x), F32_NAN);
}

fn f32_expm1(x: f32) -> f32 {
    var p = fma(fma(fma(2.807776e-6, x, 2.5580888e-5), x, 0.00019836835), x, 0.0013881512);
    p = fma(fma(fma(fma(p, x, 0.008333364), x, 0.041666936), x, 0.16666666), x, 0.49999997);
    return select(f32_exp(x) - 1.0, fma(p * x, x, x), f32_abs_bits(x) < f32_bits(1.125));
}

// (f, k) such that |x| = (1 + f) 2^k, where 1 + f lies between the square roots of 1/2 and 2.
fn f32_split_at_one(x: f32) -> vec2f {
    let normal = f32_normalised(x);
    let k = (normal - 0x3f3504f3) >> 23u;
    return vec2f(f32_fence(f32_from_bits(u32(normal - (k << 23u))) - 1.0), f32(k));
}

// log(x) + small, for finite x > 0.
fn f32_log_plus(x: f32, small: f32) -> f32 {
    let parts = f32_split_at_one(x);
    let f = parts.x;
    var p = fma(fma(fma(fma(-0.0762317, f, 0.12914729), f, -0.132475), f, 0.14180596), f, -0.1660843);
    p = fma(fma(fma(fma(p, f, 0.20002013), f, -0.2500161), f, 0.33333325), f, -0.49999988);
    return fma(parts.y, F32_LN2_HIGH, f + fma(p * f, f, fma(parts.y, F32_LN2_LOW, small)));
}

// y, unless x is one of the arguments whose logarithm is not finite.
fn f32_log_special(x: f32, y: f32) -> f32 {
    let bits = f32_bits(x);
    let special = select(select(F32_NAN, bits, bits == F32_INFINITY), F32_SIGN | F32_INFINITY, f32_abs_bits(x) == 0u);
    return f32_unless(y, bits - 1u >= F32_INFINITY - 1u, special);
}

fn f32_log(x: f32) -> f32 {
    return f32_log_special(x, f32_log_plus(x, -0.0));
}

// The logarithm of the rounded 1 + x, and a first-order term for what the rounding lost.
fn f32_log1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    let lost = x - f32_fence(f32_fence(sum) - 1.0);
    return select(f32_log_special(sum, f32_log_plus(sum, lost / sum)), x, f32_abs_bits(x) < f32_bits(0x1p-24f));
}

fn f32_softplus(x: f32) -> f32 {
    return f32_relu(x) + f32_log1p(f32_exp(-abs(x)));
}

fn f32_sigmoid(x: f32) -> f32 {
    return 1.0 / (1.0 + f32_exp(-x));
}

// Beyond 1 the result barely depends on the exponential, so the built-in one will do. NaN takes the polynomial.
fn f32_tanh(x: f32) -> f32 {
    let a = abs(x);
    let s = a * a;
    var p = fma(fma(fma(-0.00035859586, s, 0.0023018846), s, -0.007946845), s, 0.021487176);
    p = fma(fma(fma(p, s, -0.053879987), s, 0.13332348), s, -0.33333296);
    let far = 1.0 - 2.0 / (exp2(2.88539 * a) + 1.0);
    return f32_flip_sign(select(fma(p * s, a, a), far, a >= 1.0), x);
}

// Laid out like f32_tanh. Beyond 1, q is log2(erfc), and keeps falling all the way to infinity.
fn f32_erf(x: f32) -> f32 {
    let a = abs(x);
    let s = a * a;
    var p = fma(fma(fma(7.806903e-5, s, -0.0007997853), s, 0.005187162), s, -0.026853347);
    p = fma(fma(fma(p, s, 0.11283579), s, -0.37612626), s, 0.12837917);
    let t = a - 1.0;
    var q = fma(fma(-0.0016801977, t, 0.013083475), t, -0.05924955);
    q = fma(fma(fma(q, t, -1.2164953), t, -3.8072157), t, -2.6684167);
    // p * a alone may underflow, where fma is not fused.
    let near = select(fma(p, a, a), 1.1283792 * a, a < 0x1p-100f);
    return f32_flip_sign(select(near, 1.0 - exp2(q), a >= 1.0), x);
}

// relu(x) - |x| Q(|x|), where the normal distribution's tail Q(a) is e^(-a^2 / 2) times a rational function. Unlike
// 1 + erf, this does not cancel for negative x. The square is taken in two parts, of which the first is exact.
fn f32_gelu(x: f32) -> f32 {
    let a = min(abs(x), 13.25);
    let head = f32_head(a);
    let bell = f32_exp_of_sum(-0.5 * head * head, -0.5 * f32_fence(a - head) * (a + head));
    let p = fma(fma(fma(fma(0.0039866427, a, 0.039770685), a, 0.18069184), a, 0.43488488), a, 0.5);
    let q = fma(fma(fma(fma(fma(0.009992882, a, 0.09969793), a, 0.4627512), a, 1.1919763), a, 1.6676545), a, 1.0);
    return fma(-a * p / q, bell, f32_relu(x));
}

// The same with log2 Q(a) as a polynomial. It takes a third of the work, and is within a fiftieth of float16's step.
fn f32_gelu_for_half(x: f32) -> f32 {
    let a = min(abs(x), 13.25);
    let high = fma(fma(fma(-1.7959585e-6, a, 6.0763774e-5), a, -9.234358e-4), a, 8.4776515e-3);
    let tail = exp2(fma(fma(fma(fma(high, a, -0.053892225), a, -0.45854065), a, -1.1512146), a, -1.0));
    return fma(-a, tail, f32_relu(x));
}
