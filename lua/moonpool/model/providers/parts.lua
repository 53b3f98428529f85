-- An item as each protocol's list of content. Images and PDFs come before the text, which is the
-- order that small vision models need.
local attachment = require "moonpool.base.attachment"
local base64 = require "moonpool.sys.base64"

local parts = {}

---@param file moonpool.Attachment
---@return string
local function data_url(file)
  return ("data:%s;base64,%s"):format(file.type, base64.encode(file.data))
end

---@param text_type string
---@param describe fun(file: moonpool.Attachment, is_pdf: boolean): table
---@return fun(item: moonpool.model.Item): table[]
local function encoder(text_type, describe)
  return function(item)
    local list, text = {}, item.output or item.text or ""
    for index, file in ipairs(item.attach) do
      list[index] = describe(file, attachment.kind(file) == "pdf")
    end
    list[#list + 1] = text:find "%S" and { type = text_type, text = text } or nil
    return list
  end
end

parts.responses = encoder("input_text", function(file, is_pdf)
  return is_pdf and { type = "input_file", filename = file.name, file_data = data_url(file) }
    or { type = "input_image", image_url = data_url(file), detail = "auto" }
end)

parts.chat = encoder("text", function(file, is_pdf)
  return is_pdf and { type = "file", file = { filename = file.name, file_data = data_url(file) } }
    or { type = "image_url", image_url = { url = data_url(file) } }
end)

parts.anthropic = encoder("text", function(file, is_pdf)
  local source = { type = "base64", media_type = file.type, data = base64.encode(file.data) }
  return { type = is_pdf and "document" or "image", source = source }
end)

return parts
