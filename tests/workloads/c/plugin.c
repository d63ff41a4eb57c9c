/* Built twice under different names, so that one library can take the other's address. */
unsigned long NAME(unsigned long state) {
    for (int round = 0; round < 20000; round++) {
        state = state * 6364136223846793005UL + (state >> 17);
    }
    return state;
}
