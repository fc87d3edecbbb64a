#version 450
layout(local_size_x = 64) in;
layout(constant_id = 0) const uint ADDED = 1;
shared uint total;
void main() { atomicAdd(total, ADDED); }
