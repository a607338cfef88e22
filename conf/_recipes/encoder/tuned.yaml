positions: fourier
init: pytorch
