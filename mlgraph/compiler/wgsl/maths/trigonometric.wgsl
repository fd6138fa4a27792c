// Trigonometry, for arguments of any size.

// (r, n) such that |x| = r + n pi/2 modulo 2 pi, with |r| <= pi/4 and n from 0 to 3; r is NaN unless x is finite.
// Cody and Waite's method takes away pi/2 in three parts, the first two exactly. It serves unless x is large, or is so
// near a multiple that what the parts leave out would show.
fn f32_quarter_turns(x: f32) -> vec2f {
    let n = round(abs(x) * 0.63661975);
    let r = fma(n, 4.371139e-08, f32_fence(fma(n, -0x1.fb6p-12f, f32_fence(fma(n, -0x1.92p0f, abs(x))))));
    if (f32_abs_bits(x) < f32_bits(6400.0)) & (abs(r) >= n * 0x1p-20f) {
        return vec2f(r, f32(u32(n) & 3u));
    }
    return f32_exact_quarter_turns(x);
}

// Payne and Hanek's method, for |x| above pi/4: the significand meets only the 96 bits of 2/pi that matter to it.
fn f32_exact_quarter_turns(x: f32) -> vec2f {
    var two_over_pi = array(
        0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu
    );
    let start = (f32_abs_bits(x) >> 23u) - 120u;
    let k = start >> 5u;
    let words = vec4u(two_over_pi[k], two_over_pi[k + 1u], two_over_pi[k + 2u], two_over_pi[k + 3u]);
    let window = (words.xyz << vec3u(start & 31u)) | ((words.yzw >> vec3u(1u)) >> vec3u(~start & 31u));
    let m = f32_significand(x);
    // With 62 fraction bits.
    let turns = u64_add(u32_mul_wide(m, window.y), vec2u(u32_mul_wide(m, window.z).y, m * window.x));
    let fraction = u64_shift_up(turns, 2u);
    let size = i64_abs(fraction);
    let zeros = u64_leading_zeros(size);
    let half_pi = 0xc90fdaa2u;
    let r = f32_scale(f32(u32_mul_wide(u64_shift_up(size, zeros).y, half_pi).y), -31 - i32(zeros));
    let n = (turns.y + 0x20000000u) >> 30u;
    return vec2f(f32_unless(select(r, -r, i64_is_negative(fraction)), !f32_is_finite(x), F32_NAN), f32(n));
}

// sin(r + n pi/2), for |r| <= pi/4.
fn f32_turned_sin(r: f32, n: u32) -> f32 {
    let s = r * r;
    let sine = fma(fma(fma(-0.00019518292, s, 0.008332189), s, -0.16666655) * s, r, r);
    let cosine = fma(fma(fma(fma(2.4432327e-5, s, -0.001388731), s, 0.041666646), s, -0.5), s, 1.0);
    let y = select(sine, cosine, (n & 1u) != 0u);
    return select(y, -y, (n & 2u) != 0u);
}

fn f32_sin(x: f32) -> f32 {
    let angle = f32_quarter_turns(x);
    return f32_flip_sign(f32_turned_sin(angle.x, u32(angle.y)), x);
}

fn f32_cos(x: f32) -> f32 {
    let angle = f32_quarter_turns(x);
    return f32_turned_sin(angle.x, u32(angle.y) + 1u);
}

fn f32_tan(x: f32) -> f32 {
    let angle = f32_quarter_turns(x);
    let r = angle.x;
    let s = r * r;
    var p = fma(fma(fma(0.0043723118, s, 9.8867335e-5), s, 0.010827084), s, 0.021286296);
    p = fma(fma(fma(p, s, 0.054058906), s, 0.13332675), s, 0.3333335);
    let y = fma(p * s, r, r);
    return f32_flip_sign(select(y, f32_div(-1.0, y), (u32(angle.y) & 1u) != 0u), x);
}

fn f32_atan(x: f32) -> f32 {
    let far = f32_abs_bits(x) > F32_ONE;
    let r = select(abs(x), 1.0 / abs(x), far);
    let s = r * r;
    var p = fma(fma(fma(fma(0.0029203598, s, -0.01636652), s, 0.043209426), s, -0.075519934), s, 0.10665893);
    p = fma(fma(fma(p, s, -0.14211024), s, 0.19993769), s, -0.33333153);
    let y = fma(p * s, r, r);
    return f32_flip_sign(select(y, 1.5707964 - y, far), x);
}
