f:
  mov eax, edi
  neg eax
  not eax
  and eax, edi
  ret
g:
  push rbx
  mov eax, edi
  neg eax
  not eax
  and edi, eax
  call other
  pop rbx
  ret
