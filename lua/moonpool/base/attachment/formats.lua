-- Tells a file's type from its content, and follows its structure far enough to know that it is
-- whole. Nothing is decompressed. Journals are checked with this too, so what a release has taken
-- must always be taken.
local formats = {}

local DAMAGED = "it is a %s file that is damaged or cut short"
local ANIMATED = "it is animated; attach one frame of it"
local ENCRYPTED = "it is an encrypted PDF; attach a copy without the password or restrictions"
local UTF16 = "it is UTF-16; save it as UTF-8"
local UNKNOWN = "it is not a PNG, JPEG, GIF, WebP, PDF or UTF-8 text; convert it to one of those"

--- What a format's reader finds. It gives nothing for a damaged file, or reads past the end of it.
---@alias moonpool.FileFacts { width: integer?, height: integer?, problem: string? }

---@param data string
---@return moonpool.FileFacts?
local function read_png(data)
  local first, width, height = (">c4I4I4"):unpack(data, 13)
  local position, has_pixels = 9, false
  repeat
    local length, chunk = (">I4c4"):unpack(data, position)
    position, has_pixels = position + length + 12, has_pixels or chunk == "IDAT"
  until chunk == "IEND"
  local is_whole = first == "IHDR" and has_pixels and position <= #data + 1
  return is_whole and { width = width, height = height } or nil
end

local JPEG_FILL, JPEG_SCAN = 0xFF, 0xDA
local JPEG_TABLES = { [0xC4] = true, [0xC8] = true, [0xCC] = true } -- Among the frames' markers.

---@param data string
---@return moonpool.FileFacts?
local function read_jpeg(data)
  local position, facts = 3, nil
  repeat
    position = assert(data:find("\xFF", position, true)) -- Decoders pass over stray bytes too.
    local marker, length = (">xBI2"):unpack(data, position)
    if marker >> 4 == 0xC and not JPEG_TABLES[marker] then
      local height, width = (">I2I2"):unpack(data, position + 5)
      facts = { width = width, height = height }
    end
    position = position + (marker == JPEG_FILL and 1 or 2 + length)
  until marker == JPEG_SCAN
  return data:find("\xFF\xD9", position, true) and facts
end

---@param flags integer Those of a GIF's screen, or of a frame.
---@return integer bytes
local function palette_size(flags)
  return flags & 0x80 == 0 and 0 or 3 << (flags & 7) + 1
end

---@param data string
---@return moonpool.FileFacts?
local function read_gif(data)
  local width, height, flags = ("<I2I2B"):unpack(data, 7)
  local position, frames = 14 + palette_size(flags), 0
  while data:sub(position, position) ~= ";" do
    local block = data:sub(position, position)
    if block == "," then
      position, frames = position + 11 + palette_size(data:byte(position + 9)), frames + 1
    elseif block == "!" then
      position = position + 2
    else
      return nil
    end
    repeat
      local length = ("B"):unpack(data, position)
      position = position + 1 + length
    until length == 0
  end
  return frames > 1 and { problem = ANIMATED }
    or frames == 1 and { width = width, height = height }
    or nil
end

local WEBP_ANIMATION = 0x02

---@param data string
---@return moonpool.FileFacts?
local function read_webp(data)
  local length, _, chunk = ("<I4c4c4"):unpack(data, 5)
  if #data < length + 8 then
    return nil
  elseif chunk == "VP8 " then
    local width, height = ("<I2I2"):unpack(data, 27)
    return { width = width & 0x3FFF, height = height & 0x3FFF }
  elseif chunk == "VP8L" then
    local bits = ("<I4"):unpack(data, 22)
    return { width = (bits & 0x3FFF) + 1, height = (bits >> 14 & 0x3FFF) + 1 }
  elseif chunk == "VP8X" then
    local flags, width, height = ("<I4I3I3"):unpack(data, 21)
    local problem = flags & WEBP_ANIMATION ~= 0 and ANIMATED or nil
    return { width = width + 1, height = height + 1, problem = problem }
  end
end

--- A PDF that was saved for the web, or edited, has end marks before its last objects too.
---@param data string
---@return boolean
local function has_pdf_end(data)
  local last, found = nil, data:find("%%EOF", 1, true)
  while found do
    last, found = found, data:find("%%EOF", found + 1, true)
  end
  return last ~= nil and not data:find(" obj", last, true)
end

---@param data string
---@return moonpool.FileFacts?
local function read_pdf(data)
  local first = data:find("/Encrypt", 1, true) -- A plain search is far quicker than a pattern.
  local is_encrypted = first
    and (data:find("/Encrypt%s+%d+%s+%d+%s+R", first) or data:find("/Encrypt%s*<<", first))
  return has_pdf_end(data) and { problem = is_encrypted and ENCRYPTED } or nil
end

local FORMATS = {
  { label = "PNG", type = "image/png", start = "^\x89PNG\r\n\x1A\n", read = read_png },
  { label = "JPEG", type = "image/jpeg", start = "^\xFF\xD8\xFF", read = read_jpeg },
  { label = "GIF", type = "image/gif", start = "^GIF8[79]a", read = read_gif },
  { label = "WebP", type = "image/webp", start = "^RIFF....WEBP", read = read_webp },
  { label = "PDF", type = "application/pdf", start = "^%%PDF%-", read = read_pdf },
}

---@param data string
---@return { type: string, width: integer?, height: integer? }?
---@return string? problem
function formats.identify(data)
  for _, format in ipairs(FORMATS) do
    if data:find(format.start) then
      local is_read, facts = pcall(format.read, data)
      if not (is_read and facts) or facts.width == 0 or facts.height == 0 then
        return nil, DAMAGED:format(format.label)
      elseif facts.problem then
        return nil, facts.problem
      end
      return { type = format.type, width = facts.width, height = facts.height }
    end
  end
  if utf8.len(data) and not data:find("\0", 1, true) then
    return { type = "text/plain" }
  end
  return nil, (data:find "^\xFF\xFE" or data:find "^\xFE\xFF") and UTF16 or UNKNOWN
end

return formats
