// ViennaCL keeps its contexts, programs and queues in statics, which release them after `main`.
#define VIENNACL_WITH_OPENCL
#include <iostream>
#include <viennacl/linalg/inner_prod.hpp>
#include <viennacl/vector.hpp>

#include "protect.h"

int main() {
    protect_if_asked();
    viennacl::vector<float> twos = viennacl::scalar_vector<float>(1000, 2);
    std::cout << viennacl::linalg::inner_prod(twos, twos) << std::endl;
    twos += twos;
}
