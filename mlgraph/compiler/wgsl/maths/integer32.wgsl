// 32-bit integers, where WGSL has no operator, or drivers disagree about it.

fn i32_at_run_time(x: i32) -> i32 {
    return x;
}

fn u32_at_run_time(x: u32) -> u32 {
    return x;
}

// The low bits of x, as a signed number.
fn i32_wrap(x: i32, bits: u32) -> i32 {
    return i32(u32(x) << (32u - bits)) >> (32u - bits);
}

fn u32_neg(x: u32) -> u32 {
    return 0u - x;
}

fn i32_negate_if(x: i32, condition: bool) -> i32 {
    return i32(select(u32(x), 0u - u32(x), condition));
}

fn i32_abs(x: i32) -> i32 {
    return i32_negate_if(x, x < 0);
}

fn u32_sign(x: u32) -> u32 {
    return min(x, 1u);
}

fn i32_relu(x: i32) -> i32 {
    return max(x, 0);
}

fn u32_div(a: u32, b: u32) -> u32 {
    return select(a / max(b, 1u), 0u, b == 0u);
}

fn u32_rem(a: u32, b: u32) -> u32 {
    return a % max(b, 1u);
}

fn i32_div(a: i32, b: i32) -> i32 {
    return i32_negate_if(i32(u32_div(u32(i32_abs(a)), u32(i32_abs(b)))), (a ^ b) < 0);
}

fn i32_rem(a: i32, b: i32) -> i32 {
    return i32_negate_if(i32(u32_rem(u32(i32_abs(a)), u32(i32_abs(b)))), a < 0);
}

fn u32_pow(a: u32, b: u32) -> u32 {
    var result = 1u;
    var square = a;
    for (var bits = b; bits != 0u; bits >>= 1u) {
        result *= select(1u, square, (bits & 1u) != 0u);
        square *= square;
    }
    return result;
}

fn i32_pow(a: i32, b: i32) -> i32 {
    let power = i32(u32_pow(u32(a), u32(select(b, b & 1, b < 0))));
    return select(power, 0, (b < 0) & (i32_abs(a) != 1));
}

fn u32_shift_left(a: u32, b: u32) -> u32 {
    return select(0u, a << (b & 31u), b < 32u);
}

fn u32_shift_right(a: u32, b: u32) -> u32 {
    return select(0u, a >> (b & 31u), b < 32u);
}

fn i32_shift_left(a: i32, b: i32) -> i32 {
    return i32(u32_shift_left(u32(a), u32(b)));
}

fn i32_shift_right(a: i32, b: i32) -> i32 {
    return a >> min(u32(b), 31u);
}

// The dot products of one word's four bytes with those of four others.
fn i32_byte_dots(a: u32, b: vec4u) -> vec4i {
    return vec4i(dot4I8Packed(a, b.x), dot4I8Packed(a, b.y), dot4I8Packed(a, b.z), dot4I8Packed(a, b.w));
}

fn u32_byte_dots(a: u32, b: vec4u) -> vec4u {
    return vec4u(dot4U8Packed(a, b.x), dot4U8Packed(a, b.y), dot4U8Packed(a, b.z), dot4U8Packed(a, b.w));
}

// The dot product of 32 signed bytes with 32 others.
fn i32_block_dot(a0: vec4u, a1: vec4u, b0: vec4u, b1: vec4u) -> i32 {
    return dot4I8Packed(a0.x, b0.x) + dot4I8Packed(a0.y, b0.y) + dot4I8Packed(a0.z, b0.z) + dot4I8Packed(a0.w, b0.w)
        + dot4I8Packed(a1.x, b1.x) + dot4I8Packed(a1.y, b1.y) + dot4I8Packed(a1.z, b1.z) + dot4I8Packed(a1.w, b1.w);
}

// The eight nibbles of each of two words, as bytes.
fn u32_spread_nibbles(w: vec2u) -> vec4u {
    let halves = vec4u(w.x & 0xffffu, w.x >> 16u, w.y & 0xffffu, w.y >> 16u);
    let bytes = (halves | (halves << vec4u(8u))) & vec4u(0x00ff00ffu);
    return (bytes | (bytes << vec4u(4u))) & vec4u(0x0f0f0f0fu);
}

// Byte j of word i becomes byte i of word j.
fn u32_transpose_bytes(w: vec4u) -> vec4u {
    let even = (w.xz & vec2u(0x00ff00ffu)) | ((w.yw << vec2u(8u)) & vec2u(0xff00ff00u));
    let odd = ((w.xz >> vec2u(8u)) & vec2u(0x00ff00ffu)) | (w.yw & vec2u(0xff00ff00u));
    let first = vec2u(even.x, odd.x);
    let second = vec2u(even.y, odd.y);
    let low = (first & vec2u(0xffffu)) | (second << vec2u(16u));
    return vec4u(low, (first >> vec2u(16u)) | (second & vec2u(0xffff0000u)));
}
