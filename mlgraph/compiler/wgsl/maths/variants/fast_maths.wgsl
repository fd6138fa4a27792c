// For compilers that take every float to be finite. They would drop a test of its bits for NaN or infinity, or a choice
// of such bits. So bits pass through an instruction with `p.zero`, whose value only the run knows. The instructions
// differ, so that they do not cancel.

fn f32_from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits ^ p.zero);
}

fn f32_bits(x: f32) -> u32 {
    return bitcast<u32>(x) | p.zero;
}

fn f32_hidden(x: f32) -> f32 {
    return bitcast<f32>(f32_bits(x));
}
