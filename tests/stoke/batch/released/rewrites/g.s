	.globl g
	.intel_syntax noprefix
f:
	mov eax, edi
	neg eax
	not eax
	and eax, edi
	ret
g:
	push rbx
	lea eax, [rdi-1]
	blsr edi, edi
	call other
	pop rbx
	ret
	.att_syntax
	.section .note.GNU-stack,"",@progbits
