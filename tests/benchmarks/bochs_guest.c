/* The whole software of the machine that bochs.py emulates: it does what native_child.py does.
   The addresses and sizes that it does not define come from the command line. */
#include <stdint.h>

enum { END, MAP, WRITE, RUN };
enum { PAGE = 4096, WORDS = PAGE / 8, PRESENT_AND_WRITABLE = 3, MOST_PAGES = 8 };
typedef uint64_t Page[WORDS] __attribute__((aligned(PAGE)));

#define TEXT(x) #x
#define VALUE(x) TEXT(x)

__attribute__((section(".data"))) Page top_table, first_table, stack, fault_stack;
static Page spare[64], arena[ARENA_SIZE / PAGE], before[MOST_PAGES];
static uint64_t *watched[MOST_PAGES], *filled[4 * MOST_PAGES], gates[64];
static unsigned used, watched_count, filled_count;
static uint32_t task_state[26];
extern uint64_t descriptors[];
void on_fault(void), on_system_call(void);

/* From reset to long mode, with the first GiB mapped to itself. */
__asm__(".section .reset, \"ax\"\n .code16\n"
        "lgdtl %cs:table_register - .reset\n mov $0x33, %eax\n mov %eax, %cr0\n ljmpl $24, $start\n"
        "table_register: .word 47\n .long descriptors\n"
        ".org 0xfff0\n jmp .reset\n .org 0x10000\n"
        ".data\n descriptors: .quad 0, 0xaf9a000000ffff, 0xcf92000000ffff, 0xcf9a000000ffff, 0, 0\n"
        ".text\n .code32\n start: mov $16, %ax\n mov %ax, %ds\n mov %ax, %es\n mov %ax, %ss\n"
        "movl $first_table + 3, top_table\n movl $0x83, first_table\n"
        "mov $top_table, %eax\n mov %eax, %cr3\n mov $0x40620, %eax\n mov %eax, %cr4\n"
        "mov $0xc0000080, %ecx\n mov $0x101, %eax\n xor %edx, %edx\n wrmsr\n"
        "xor %ecx, %ecx\n mov $0xe7, %eax\n xsetbv\n"
        "mov $0x80000033, %eax\n mov %eax, %cr0\n ljmp $8, $1f\n"
        ".code64\n 1: mov $stack + 4096, %esp\n call main\n"
        "on_fault: mov fault_stack + 4096 - 40, %rax\n movabs %rax, " VALUE(STOPPED_AT) "\n"
        "movabs $" VALUE(SAVE) ", %rax\n jmp *%rax\n"
        /* The only one is arch_prctl. What the harness gets and sets again stays 0. */
        "on_system_call: mov %rcx, %r11\n cmp $0x1002, %edi\n jne 1f\n mov $0xc0000100, %ecx\n"
        "mov %esi, %eax\n mov %rsi, %rdx\n shr $32, %rdx\n wrmsr\n 1: jmp *%r11");

static void send(uint16_t port, const char *text) {
    for (; *text; text++) __asm__ volatile("outb %0, %1" : : "a"(*text), "d"(port));
}

static void print(uint64_t word) {
    char digits[18] = " ";
    for (int n = 16; n; n--, word >>= 4) digits[n] = "0123456789abcdef"[word & 15];
    send(0xe9, digits);
}

static void copy(void *to, const void *from, uint64_t size) {
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

static uint64_t *new_page(void) {
    for (int n = 0; n < WORDS; n++) spare[used][n] = 0;
    return spare[used++];
}

static void map(uint64_t address, uint64_t *page, int is_for_one_run) {
    uint64_t *table = top_table;
    for (int shift = 39; shift >= 12; shift -= 9) {
        uint64_t *entry = &table[address >> shift & 511];
        if (!*entry) {
            *entry = (uint64_t)(shift == 12 ? page : new_page()) | PRESENT_AND_WRITABLE;
            if (is_for_one_run) filled[filled_count++] = entry;
        }
        table = (uint64_t *)(*entry & -PAGE);
    }
}

static void set_register(uint32_t number, uint64_t value) {
    __asm__ volatile("wrmsr" : : "c"(number), "a"(value), "d"(value >> 32));
}

/* A fault gets a stack of its own: the program's rsp may be anything. */
static void catch_faults_and_system_calls(void) {
    uint64_t handler = (uint64_t)on_fault;
    for (int n = 0; n < 64; n += 2) gates[n] = (handler & 0xffff) | 0x8e0100080000 | handler >> 16 << 48;
    task_state[9] = (uint64_t)(fault_stack + WORDS);
    descriptors[4] = 0x890000000067 | ((uint64_t)task_state & 0xffffff) << 16 | (uint64_t)task_state >> 24 << 56;
    struct __attribute__((packed)) { uint16_t limit; void *base; } table = {sizeof gates - 1, gates};
    __asm__ volatile("lidt %0\n ltr %w1" : : "m"(table), "r"(32) : "memory");
    set_register(0xc0000081, 8ull << 32);
    set_register(0xc0000082, (uint64_t)on_system_call);
}

/* Prints a line with the address and the value of each word that changed. */
static void run(void) {
    for (unsigned n = 0; n < watched_count; n++) copy(before[n], watched[n], PAGE);
    ((void (*)(void))ENTRY)();
    send(0xe9, "\n@");
    for (unsigned n = 0; n < watched_count; n++)
        for (int k = 0; k < WORDS; k++)
            if (before[n][k] != watched[n][k]) print((uint64_t)&watched[n][k]), print(watched[n][k]);
}

int main(void) {
    /* Bochs 2.7 loads a file into consecutive blocks, but gives memory its blocks on first use. */
    for (uint64_t at = COMMANDS; at < COMMANDS_END; at += PAGE) (void)*(volatile char *)at;
    catch_faults_and_system_calls();
    for (int n = 0; n < ARENA_SIZE / PAGE; n++) map(ARENA + n * PAGE, arena[n], 0);
    unsigned lasting = used;
    watched[watched_count++] = (uint64_t *)(STOPPED_AT & -PAGE);
    for (uint64_t *command = (uint64_t *)COMMANDS; *command != END; command += 3 + (command[2] + 7) / 8) {
        if (*command == MAP) map(command[1], new_page(), 1), watched[watched_count++] = (uint64_t *)command[1];
        if (*command == WRITE) copy((void *)command[1], command + 3, command[2]);
        if (*command == RUN) {
            run();
            while (filled_count) *filled[--filled_count] = 0;
            __asm__ volatile("mov %0, %%cr3" : : "r"(top_table) : "memory");
            used = lasting, watched_count = 1;
        }
    }
    send(0xe9, "\n");
    send(0x8900, "Shutdown");
}
