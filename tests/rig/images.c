// Kernels on images of one float, written once for both backends.
#ifdef __OPENCL_VERSION__
kernel void paint(write_only image2d_t image) {
    int x = get_global_id(0), y = get_global_id(1);
    write_imagef(image, (int2)(x, y), (float4)(x + 10.0f * y));
}

kernel void probe(read_only image2d_t image, sampler_t sampler, float x, float y, global float *to) {
    *to = read_imagef(image, sampler, (float2)(x, y)).x;
}
#else
extern "C" __global__ void paint(cudaSurfaceObject_t image) {
    int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    surf2Dwrite(x + 10.0f * y, image, x * sizeof(float), y);
}

extern "C" __global__ void probe(cudaTextureObject_t image, float x, float y, float *to) {
    *to = tex2D<float>(image, x, y);
}
#endif
